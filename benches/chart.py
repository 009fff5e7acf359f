"""Draw the README's chart from the last run of `run.py` on random jobs: `chart.py SEED`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from jobs import JOBS
from random_jobs import draw
from run import OURS, RANDOM_JOBS, RESULTS, counted

_, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
panels = ("kernel", "fit"), ("kernel", "predict"), ("linear", "fit")
for ax, (family, what) in zip(axes, panels, strict=True):
    names = [f"{family}-{sys.argv[1]}-{number}" for number in range(RANDOM_JOBS)]
    JOBS.update({name: draw(name) for name in names})
    results = {name: json.loads((RESULTS / f"{name}.json").read_text()) for name in names}
    ratios = sorted(filter(None, (counted(name, results[name], what, OURS[-1]) for name in names)))
    ax.bar(range(len(ratios)), [ratio - 1 for ratio in ratios], bottom=1)
    ax.set(yscale="log", title=f"{family.title()} {what}", xticks=[], xlabel="jobs, by our lead")
axes[0].set_ylabel("times the fastest peer's speed")
axes[0].set_yticks([1, 2, 5, 10, 100], ["1", "2", "5", "10", "100"])
plt.savefig(Path(__file__).parent.parent / "docs" / "speed.png", dpi=90)
