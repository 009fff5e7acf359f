"""Draw the README's chart from the last run of `run.py`."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
from jobs import GROUPS
from run import RESULTS, compare

names = [*GROUPS["kernel"], *GROUPS["linear"]]
ratios = [compare(json.loads((RESULTS / f"{name}.json").read_text()), "fit")[1] for name in names]
_, ax = plt.subplots(figsize=(10, 3.4), layout="constrained")
for group, colour in (("kernel", "C0"), ("linear", "C1")):
    own = sorted((r, n) for r, n in zip(ratios, names, strict=True) if n in GROUPS[group])
    bars = ax.bar([n for _, n in own], [r - 1 for r, _ in own], bottom=1, color=colour, label=group)
    ax.bar_label(bars, [f"{r:.0f}" for r, _ in own], fontsize=8)
ax.set(yscale="log", ylim=(1, 500), ylabel="times the fastest peer's speed", title="Fit")
ax.set_yticks([1, 10, 100], ["1", "10", "100"])
plt.setp(ax.get_xticklabels(), rotation=45, ha="right")
ax.legend(loc="upper left")
plt.savefig(Path(__file__).parent.parent / "docs" / "speed.png", dpi=90)
