"""Trains with an installed oxsvm, and with each plugin named on the command line."""

import pickle
import sys
from pathlib import Path

from sklearn.datasets import load_digits

import oxsvm

assert Path(oxsvm.__file__).is_relative_to(sys.prefix), "this is not an installed copy"
X, y = load_digits(return_X_y=True)
for name in ["rbf", "chi2", *sys.argv[1:]]:
    oxsvm.check_kernel(name, X)
    model = oxsvm.SVC(kernel=name, C=10).fit(X[::2], y[::2])
    accuracy = pickle.loads(pickle.dumps(model)).score(X[1::2], y[1::2])
    print(f"{name}: accuracy {accuracy:.3f}")
    assert accuracy > 0.95
