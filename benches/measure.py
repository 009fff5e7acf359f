"""Time one library on one job, in this process: `measure.py JOB LIBRARY DATA_FILE [--fast]`."""

import json
import math
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jobs import JOBS
from peers import build
from quality import kkt_gap, primal_objective, scale_gamma
from random_jobs import draw

# Every library's call is repeated until this much time is spent, or five times.
REPEAT_SECONDS = 1.5
# A first call also waits for fresh memory, so one below this is always repeated. Two such calls end
# within any job's patience.
REPEATED_BELOW = 5.5


def best_time(call: Callable[[], Any], seconds: float = REPEAT_SECONDS) -> float:
    times: list[float] = []
    while len(times) < 5 and sum(times) < (REPEATED_BELOW if len(times) < 2 else seconds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(name: str, library: str, path: str, check: bool) -> dict[str, Any]:
    job = JOBS.get(name) or draw(name)
    with open(path, "rb") as file:
        X, y, X_test, _ = pickle.load(file)
    if not math.isnan(job.gamma_factor):
        job = replace(job, params=job.params | {"gamma": job.gamma_factor * scale_gamma(X)})
    try:
        model = build(library, job, has_columns=y.ndim == 2)
    except ImportError:
        return {"absent": True}
    if model is None:
        return {}
    given, X_test = (A.astype(np.float32) if library == "intelex32" else A for A in (X, X_test))
    signal.alarm(0 if library == "oxsvm" else int(job.patience))
    result = {"fit": best_time(lambda: model.fit(given, y))}
    signal.alarm(0)
    is_outpaced = job.patience and (library == "sklearn" or job.estimator.startswith("Linear"))
    if hasattr(model, "predict") and not is_outpaced:
        # Some libraries prepare the model at the first call, which may use up the time for repeats.
        model.predict(X_test[:100])
        result["predict"] = best_time(lambda: model.predict(X_test))
    check &= library == "oxsvm" or not job.patience or job.estimator.startswith("Linear")
    X = X if job.plugin else X.astype(float)
    if not check or job.estimator.endswith("CV"):
        return result
    if job.estimator.startswith("Linear"):
        result["quality"] = primal_objective(model, job, X, y)
    elif hasattr(model, "dual_coef_"):
        result["quality"] = kkt_gap(model, job, X, y)
    return result


if __name__ == "__main__":
    if not sys.argv[2].startswith("oxsvm"):
        warnings.simplefilter("ignore")
    print(json.dumps(measure(*sys.argv[1:4], check="--fast" not in sys.argv)))
