"""A smaller C buys a wider margin with more violations."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from oxsvm import SVC, plot

X, y = make_blobs(60, centers=[(-1.5, -1), (1.5, 1)], cluster_std=0.75, random_state=3)
_, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for ax, C in zip(axes, (np.inf, 0.5, 0.02), strict=True):
    model = SVC(kernel="linear", C=C).fit(X, y)
    plot.margins(model, X, y, ax).set_title(f"C={C}: the margin is {2 * model.margin_[0]:.2f} wide")
plt.show()
