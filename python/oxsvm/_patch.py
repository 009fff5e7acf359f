"""Puts our estimators under scikit-learn's public names, and takes them away again."""

import importlib
from typing import Any

from ._estimators.classifiers import SVC, NuSVC
from ._estimators.l1_min_c import l1_min_c
from ._estimators.linear import LinearSVC, LinearSVR
from ._estimators.one_class import OneClassSVM
from ._estimators.regressors import SVR, NuSVR

OURS: dict[str, Any] = {
    own.__name__: own
    for own in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, l1_min_c)
}
_replaced: dict[str, Any] = {}


def patch_sklearn() -> None:
    """Make `sklearn.svm`'s public names mean ours, for whatever imports them from now on.

    scikit-learn's own classes stay where its pickles look for them. Other processes are unaffected.
    """
    names = vars(importlib.import_module("sklearn.svm"))
    _replaced.update({name: names[name] for name, own in OURS.items() if names[name] is not own})
    names.update(OURS)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. A module that imported our classes meanwhile keeps them."""
    vars(importlib.import_module("sklearn.svm")).update(_replaced)
    _replaced.clear()
