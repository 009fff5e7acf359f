"""Train on scikit-learn's handwritten digits, each also shifted by a pixel, beside sklearn.svm."""

import time

import numpy as np
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import oxsvm

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images, labels, test_size=0.3, random_state=0)
shifts = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
X = np.vstack([np.roll(X.reshape(-1, 8, 8), shift, (1, 2)).reshape(-1, 64) for shift in shifts])
y = np.tile(y, len(shifts))

print(f"SVC(C=10) on {len(X):,} digits")
for name, library in (("oxsvm", oxsvm), ("scikit-learn", svm)):
    start = time.perf_counter()
    model = library.SVC(C=10).fit(X, y)
    fitted = time.perf_counter()
    accuracy = model.score(X_test, y_test)
    print(
        f"{name:>12}: accuracy {accuracy:.4f}, fit {fitted - start:.3f} s, "
        f"predict {time.perf_counter() - fitted:.3f} s"
    )
