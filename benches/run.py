"""Time oxsvm beside its peers, each library in a process of its own, and print the tables."""

import argparse
import json
import os
import pickle
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import geometric_mean, quantiles
from typing import Any

from data import split
from jobs import GROUPS, JOBS
from random_jobs import draw

from oxsvm import simd_level

HERE = Path(__file__).parent
RESULTS = HERE / "results"
# A pinned OpenBLAS core would slow the peers.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
Results = dict[str, dict[str, Any]]
# oxsvm at its default instruction set, and held to AVX2 where the processor has more.
HELD = "oxsvm_avx2"
OURS = ["oxsvm", HELD] if simd_level == "avx512" else ["oxsvm"]


# Nobody waits for a call that both sides finish in so many seconds, so a random job's is left out.
INSTANT = {"fit": 0.010, "predict": 0.002}
RANDOM_JOBS = 48


def libraries(only: str | None, peers: tuple[str, ...], last: Results) -> list[str]:
    def outpaced(peer: str) -> bool:
        timed = [what for what in ("fit", "predict") if what in last.get(peer, {})]
        best = {what: last[compare(last, what)[0] or peer][what] for what in timed}
        return bool(timed) and all(last[peer][what] > 2 * best[what] for what in timed)

    return {
        None: [*OURS, *peers],
        "contenders": [*OURS, *(p for p in peers if p.startswith("oxsvm") or not outpaced(p))],
        "oxsvm": OURS,
        "peers": list(peers),
        "report": [],
    }[only]


def run_job(name: str, folder: Path, only: str | None, fast: bool) -> Results | None:
    """Measure some libraries, and return that with the stored results of the others."""
    job, prepared, stored = JOBS[name], RESULTS / f"{name}.pickle", RESULTS / f"{name}.json"
    if not prepared.exists():
        try:
            prepared.write_bytes(pickle.dumps(split(job.load(folder), job.rows, job.test_rows)))
        except FileNotFoundError as error:
            print(f"{name}: skipped, {Path(error.filename).name} is missing", file=sys.stderr)
            return None
        except ImportError as error:
            print(f"{name}: skipped, {error.name} is missing", file=sys.stderr)
            return None
    results: Results = json.loads(stored.read_text()) if stored.exists() else {}
    for library in libraries(only, job.peers, results):
        measured, level = ("oxsvm", {"OXSVM_SIMD": "avx2"}) if library == HELD else (library, {})
        command = [sys.executable, HERE / "measure.py", name, measured, prepared]
        command += ["--fast"] * fast
        run = subprocess.run(command, stdout=subprocess.PIPE, env=ENVIRONMENT | level)
        results[library] = (
            {"fit": job.patience} if run.returncode == -signal.SIGALRM else {"failed": True}
        )
        if run.returncode == 0:
            results[library] = json.loads(run.stdout.splitlines()[-1])
    stored.write_text(json.dumps(results))
    if job.patience:
        prepared.unlink()
    return results


def compare(results: Results, what: str, own: str = "oxsvm") -> tuple[str | None, float | None]:
    """The fastest peer at `what`, and its time over our `own`."""
    peers = [name for name in results if name not in ("oxsvm", HELD) and what in results[name]]
    # A linear peer's objective is large, and counts only if it is near ours. A gap is small.
    ours = results.get(own, {}).get("quality", 0)
    peers = [p for p in peers if ours < 0.01 or results[p].get("quality", 0) < 1.01 * ours]
    # Our own plain estimator under GridSearchCV is a peer only where no other is.
    peers = [name for name in peers if name != "oxsvm_grid"] or peers
    peer = min(peers, key=lambda name: results[name][what], default=None)
    ours = results.get(own, {}).get(what)
    return peer, results[peer][what] / ours if peer and ours else None


def show(value: float | None, form: str = ".3g") -> str:
    return "-" if value is None else format(value, form)


def row(name: str, results: Results) -> list[str]:
    def ratios(what: str) -> str:
        first, held = (compare(results, what, own)[1] for own in ("oxsvm", HELD))
        return show(first, ".1f") + (f" ({held:.1f})" if held else "")

    ours, peer = results.get("oxsvm", {}), compare(results, "fit")[0]
    theirs, predictor = results.get(peer or "", {}), compare(results, "predict")[0]
    qualities = {library: r["quality"] for library, r in results.items() if "quality" in r}
    worst = max((qualities.pop(own) for own in ("oxsvm", HELD) if own in qualities), default=None)
    quality, form = theirs.get("quality"), ".1e"
    if JOBS[name].estimator.startswith("Linear"):
        quality, form = min(qualities.values(), default=None), ".7g"
    name = f"{name} {JOBS[name].data}".strip()
    cells = [name, show(ours.get("fit")), f"{show(theirs.get('fit'))} {peer or ''}", ratios("fit")]
    cells += [show(worst, form), show(quality, form), show(ours.get("predict"))]
    return [*cells, show(results.get(predictor or "", {}).get("predict")), ratios("predict")]


def counted(name: str, results: Results, what: str, own: str) -> float | None:
    ratio = compare(results, what, own)[1]
    is_instant = ratio and max(ratio, 1) * results[own][what] < INSTANT[what]
    return None if is_instant and JOBS[name].patience else ratio


def report(group: str, jobs: dict[str, Results]) -> None:
    print(f"\n### {group}\n")
    print(
        "| Job | Fit, s | Fastest peer, s | Ratio | Quality | Peer's | Predict, s | Peer | Ratio |"
    )
    print("|---" * 9 + "|")
    for name, results in jobs.items():
        print(f"| {' | '.join(row(name, results))} |")
    print()
    for what, own in product(("fit", "predict"), ("oxsvm", HELD)):
        if ratios := [r for name in jobs if (r := counted(name, jobs[name], what, own))]:
            label = what + " (AVX2 only)" * (own == HELD)
            figures = f"geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.2f}x"
            if len(ratios) > 20:
                figures += f", lowest tenth {quantiles(ratios, n=10, method='inclusive')[0]:.1f}x"
            print(f"{label}: {figures}")
    for name, job in jobs.items():
        if all("fit" in job.get(library, {}) for library in ("oxsvm", "oxsvm_grid")):
            ratio = job["oxsvm_grid"]["fit"] / job["oxsvm"]["fit"]
            print(f"{name}: {ratio:.1f}x GridSearchCV over oxsvm.SVC")
    for state in ("absent", "failed"):
        if names := {lib for job in jobs.values() for lib, r in job.items() if state in r}:
            print(f"{state}: {', '.join(sorted(names))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"jobs, or groups: {', '.join(GROUPS)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder of data files")
    parser.add_argument(
        "--only",
        choices=["oxsvm", "peers", "contenders", "report"],
        help="time only this side; or oxsvm and the peers that were within 2x of the best at "
        "fitting or predicting; or nothing. The rest comes from the last run",
    )
    parser.add_argument("--fast", action="store_true", help="skip the quality check")
    parser.add_argument("--seed", default="0", help="of the groups random_kernel and random_linear")
    args = parser.parse_args()
    for family in "kernel", "linear":
        names = (f"{family}-{args.seed}-{number}" for number in range(RANDOM_JOBS))
        GROUPS[f"random_{family}"] = {name: draw(name) for name in names}
        JOBS.update(GROUPS[f"random_{family}"])
    if unknown := set(args.names) - set(GROUPS) - set(JOBS):
        parser.error(f"no such job or group: {', '.join(sorted(unknown))}")
    RESULTS.mkdir(exist_ok=True)
    for group, jobs in GROUPS.items():
        done = {}
        for name in jobs:
            if args.names and not {group, name} & set(args.names):
                continue
            if results := run_job(name, args.data, args.only, args.fast):
                done[name] = results
        if done:
            report(group, done)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
