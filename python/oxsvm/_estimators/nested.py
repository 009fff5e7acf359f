"""Finds the SVM inside pipelines and searches."""

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from .kernel_svm import KernelSVM
from .linear_svm import LinearSVM


class Nested(NamedTuple):
    steps: list[Any]
    """The transformers that X passes through, in order."""
    last: Any

    @classmethod
    def of(cls, model: Any) -> Nested:
        steps: list[Any] = []
        while hasattr(model, "best_estimator_") or isinstance(model, Pipeline):
            if isinstance(model, Pipeline):
                steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
            model = model[-1] if isinstance(model, Pipeline) else model.best_estimator_
        return cls(steps, model)

    def transform(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return X

    def svm(self, caller: str) -> Any:
        """The last estimator, which must be one of ours and fitted."""
        if hasattr(self.last, "_check_fitted"):
            self.last._check_fitted()
        if not isinstance(self.last, (KernelSVM, LinearSVM)):
            kind = type(self.last)
            is_theirs = kind.__module__.startswith("sklearn.svm")
            owner = "scikit-learn's " * kind.__module__.startswith("sklearn.")
            raise ValueError(
                f"{caller} takes a fitted SVM of oxsvm's, not {owner}{kind.__name__}."
                + " Convert it with oxsvm.io.from_sklearn." * is_theirs
            )
        return self.last
