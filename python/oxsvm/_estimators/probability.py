"""What the classifiers with `probability=True` share."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from .._boundary.types import Floats

# As in the core.
_LEAST = 1e-7
CERTAIN = np.log(_LEAST), 0.0
"""Platt's a and b for a label that never varies, whose score is 1 or -1."""


def wants_probability(estimator: Any) -> bool:
    """scikit-learn's default is a string, which means no."""
    return bool(estimator.probability) and not isinstance(estimator.probability, str)


def has_probability(estimator: Any) -> bool:
    if not wants_probability(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Probabilities:
    probA_: Floats
    probB_: Floats
    probability: bool
    random_state: Any

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _probabilities(self, X: Any) -> Floats:
        raise NotImplementedError

    def _sigmoids(self, scores: Floats) -> Floats:
        """The probability that each column of scores is right to be positive."""
        each: Floats = expit(-(self.probA_ * scores + self.probB_))
        return each.clip(_LEAST, 1 - _LEAST)

    @available_if(has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """Each sample's probability of each of `classes_`. Needs `probability=True`."""
        self._check_fitted()  # type: ignore[attr-defined]
        if len(getattr(self, "probA_", ())) == 0:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._probabilities(X)

    @available_if(has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        logarithms: Floats = np.log(self.predict_proba(X))
        return logarithms


def with_label_tags(tags: Any) -> Any:
    tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
    return tags
