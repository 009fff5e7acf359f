"""Jobs drawn at random, so that no figure rests on a list that the solver was tuned on."""

import math
import random
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from data import Data, Loader, pixels, regression, table, tfidf
from jobs import Job
from sklearn.preprocessing import minmax_scale, scale

# Columns in mixed units, which nobody would fit as they are.
RAW = ["letter", "spam", "covtype_15k", "cod_rna", "office_caltech_surf"]
REGRESSIONS = ["california_housing", "cpu_act", "abalone"]
SOURCES: dict[str, Loader] = {
    **{name: table(name) for name in [*RAW, "a9a", "phishing", "dna", "newsgroups20_minilm"]},
    **{name: regression(name) for name in REGRESSIONS},
    **{name: tfidf(name, min_df=2) for name in ("newsgroups20", "reuters_r52", "sms_spam")},
    "fashion_mnist": table("fashion_mnist", pixels),
}
ROWS = {"kernel": (2_000, 20_000), "linear": (4_000, 50_000)}
# A peer that takes longer counts as this many seconds.
PATIENCE = 12.0


@cache
def source(name: str, folder: Path) -> Data:
    return SOURCES[name](folder)


def draw(name: str) -> Job:
    """The job that a name such as "kernel-7-12" stands for: its family, seed and number."""
    family, _, number = name.split("-")
    rng, data = random.Random(name), list(SOURCES)[int(number) % len(SOURCES)]
    is_raw, is_regression = data in RAW + REGRESSIONS, data in REGRESSIONS
    prepare = rng.choice([scale, scale, minmax_scale] if is_raw else [None, None, scale])
    dtype, merges = rng.choice([np.float32, np.float64]), rng.random() < 0.4
    fewest, most = ROWS[family]
    rows = int(fewest * (most / fewest) ** rng.random())

    def load(folder: Path) -> Data:
        X, y = source(data, folder)
        if not sp.issparse(X):
            X = (prepare(X) if prepare else X).astype(dtype)
        if not is_regression:
            y = np.unique(y, return_inverse=True)[1] % (2 if merges else len(y))
        # A fixed shuffle follows, so this is what varies the rows.
        order = np.random.default_rng(rows).permutation(len(y))
        return X[order], y[order]

    params: dict[str, Any]
    if family == "linear":
        forms = [{}, {}, {}, {"loss": "hinge"}, {"penalty": "l1"}]
        if is_regression:
            forms = [{}, {"loss": "squared_epsilon_insensitive"}]
        params = {"C": rng.choice([0.01, 0.1, 1, 1, 1, 10]), "intercept_scaling": 1.0}
        params |= rng.choice(forms)
        estimator, peers, factor = "LinearSV", ("liblinear", "sklearn"), math.nan
    else:
        kernel = rng.choices(["rbf", "linear", "poly"], [6, 2, 1])[0]
        params = {"C": rng.choice([0.1, 1, 1, 1, 10, 10, 100]), "kernel": kernel}
        factor = rng.choice([0.25, 1, 1, 4]) if kernel == "rbf" else 1
        estimator, peers = "SV", ("intelex32", "sklearn")
    estimator += "R" if is_regression else "C"
    return Job(load, rows, estimator, params, peers, None, 2000, factor, PATIENCE, data)
