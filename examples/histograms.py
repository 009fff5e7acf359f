"""Classify digits as histograms: how each one's ink is shared among its pixels."""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

from oxsvm import SVC, Kernel

X, y = load_digits(return_X_y=True)
X /= X.sum(axis=1, keepdims=True)
for kernel in ("chi2", "intersection", 0.5 * Kernel("chi2") + Kernel("intersection")):
    print(f"{kernel}: accuracy {cross_val_score(SVC(kernel=kernel, C=10), X, y).mean():.3f}")
