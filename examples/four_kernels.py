"""Four kernels on the same two moons."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from oxsvm import SVC, plot

X, y = make_moons(120, noise=0.2, random_state=0)
X -= X.mean(axis=0)
settings = {"linear": {}, "poly": {"coef0": 1}, "rbf": {}, "sigmoid": {"gamma": 0.1}}
_, axes = plt.subplots(1, 4, figsize=(15, 3.8), sharey=True, layout="constrained")
for ax, (kernel, params) in zip(axes, settings.items(), strict=True):
    model = SVC(kernel=kernel, C=10, **params).fit(X, y)
    plot.margins(model, X, y, ax).set_title(f"{kernel}: {len(model.support_)} support vectors")
plt.show()
