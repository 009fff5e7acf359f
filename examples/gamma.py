"""Gamma sets how far one sample's influence reaches. A search finds the right one."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from oxsvm import SVC, SVCCV, plot

X, y = make_moons(200, noise=0.3, random_state=1)
_, axes = plt.subplots(1, 4, figsize=(16, 3.8), layout="constrained")
for ax, gamma in zip(axes[:3], (0.05, 1, 50), strict=True):
    plot.margins(SVC(gamma=gamma, C=3).fit(X, y), X, y, ax).set_title(f"gamma={gamma}")
plot.search(SVCCV().fit(X, y), axes[3])
plt.show()
