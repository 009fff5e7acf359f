"""Cuts the data into folds, each with its own preprocessor if there is one."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from .._boundary.records import Split
from .._boundary.types import Floats, Numbers
from .._validation import matrix as _matrix
from .._validation import outputs as _outputs
from .._validation import samples as _samples
from .._validation import sequences as _sequences
from .._validation import targets as _targets
from . import scoring as _scoring


class Fold(NamedTuple):
    number: int
    model: Any
    """An estimator that knows the fold's classes."""
    training: Any
    """What the core solves."""
    weights: Floats
    test: Numbers
    """The held-out rows of the batch's samples."""
    splits: list[Split]
    """Of the same samples, for probabilities."""
    preprocessor: Any
    X: Callable[[], Any]
    """The held-out rows as the user gave them, with their targets and the scorer's keywords."""
    y: Any
    metadata: dict[str, Any]


class Batch(NamedTuple):
    """Folds that share their samples."""

    samples: Any
    folds: list[Fold]


class Folds:
    """A search's data. `features` is what the SVM sees of it, and `samples` is that validated."""

    def __init__(
        self, search: Any, X: Any, y: Any, sample_weight: Any, groups: Any, params: dict[str, Any]
    ) -> None:
        self.search, self.template, self.features = search, search._template(), X
        self.preprocessor = None if search.preprocessor is None else clone(search.preprocessor)
        if self.preprocessor is not None:
            self.features = self.preprocessor.fit_transform(X, y)
        self.samples = search._validate(self.template, self.features)
        count = _samples.count(self.samples)
        self.weights = _targets.sample_weights(sample_weight, count)
        self.targets = self.template._encode_targets(y, count)
        self.labels = _outputs.values(self.targets)
        # A user's splitter and scorer get the containers that the user gave.
        self.X, self.y, groups = indexable(X, y, groups)
        splitter, rows = (
            check_cv(search.cv, self.labels, classifier=isinstance(search, ClassifierMixin)),
            np.arange(count, dtype=np.uint32),
        )
        self.splits = [
            Split(rows[train], rows[test]) for train, test in splitter.split(self.X, self.y, groups)
        ]
        if not self.splits:
            raise ValueError("cv gave no splits.")
        self.in_order = [
            Split(np.sort(split.train), np.unique(split.test)) for split in self.splits
        ]
        # Random folds within a fold would split its groups.
        self.inner = self.in_order if groups is not None else []
        own = sample_weight.clip(lower=0) if hasattr(sample_weight, "iloc") else self.weights
        self.metadata = _scoring.metadata(
            search, "fit", None if sample_weight is None else own, params
        )

    def batches(self) -> Iterator[Batch]:
        """Each preprocessor is fitted when its batch is asked for."""
        if self.preprocessor is None:
            shared = self.template, self.targets, self.weights, self.inner, None
            yield Batch(
                self.samples, [self._fold(i, split, *shared) for i, split in enumerate(self.splits)]
            )
            return
        for number, (train, test) in enumerate(self.splits):
            preprocessor, template = clone(self.search.preprocessor), self.search._template()
            fitted = preprocessor.fit_transform(
                _samples.take(self.X, train), _samples.take(self.y, train)
            )
            fitted = self.search._validate(template, fitted)
            new = preprocessor.transform(_samples.take(self.X, test))
            if isinstance(fitted, np.ndarray) and _sequences.are_tokens(fitted):
                new = _samples.validate(new, "tokens")
            samples = _samples.stack(fitted, self.search._validate(template, new))
            rows = np.r_[train, test]
            local = np.arange(len(rows), dtype=np.uint32)
            inner = [Split(*(local[np.isin(rows, part)] for part in split)) for split in self.inner]
            own = (
                template,
                template._encode_targets(self.labels[rows], len(rows)),
                self.weights[rows],
                inner,
                preprocessor,
            )
            yield Batch(samples, [self._fold(number, Split(*np.split(local, [len(train)])), *own)])

    def _fold(
        self,
        number: int,
        split: Split,
        template: Any,
        targets: Any,
        weights: Floats,
        inner: list[Split],
        preprocessor: Any,
    ) -> Fold:
        test, search, model = self.splits[number].test, self.search, copy.copy(template)
        if not len(test):
            raise ValueError("cv gave a split with no test samples.")
        metadata = {name: self._rows_of(value, test) for name, value in self.metadata.items()}
        if not np.any(metadata.get("sample_weight", 1)):
            raise ValueError("cv gave a split whose test samples all have zero weight.")
        if isinstance(search, ClassifierMixin) and search.scoring in (None, "accuracy"):
            model.probability = False
        weights = _targets.sample_weights(
            weights * np.bincount(split.train, minlength=len(weights)), len(weights)
        )
        training = search._training(model, targets, weights, split.test, inner)
        y = (
            _samples.take(self.y, test)
            if callable(search.scoring)
            else _matrix.to_dense(self.labels[test])
        )
        X = _Rows(
            self.X if callable(search.scoring) else None,
            test,
            keeps=getattr(search, "kernel", None) != "precomputed",
        )
        return Fold(
            number, model, training, weights, split.test, inner, preprocessor, X, y, metadata
        )

    def _rows_of(self, value: Any, rows: Numbers) -> Any:
        """Metadata with an entry for each sample is split as the samples are."""
        by_row = np.ndim(value) > 0 and _samples.count(value) == len(self.weights)
        return _samples.take(value, rows) if by_row else value


class _Rows:
    """Some rows, copied when they are first asked for, or each time if they are not to be kept."""

    def __init__(self, X: Any, rows: Numbers, *, keeps: bool) -> None:
        self.take, self.keeps = functools.partial(_samples.take, X, rows), keeps
        self.kept = None

    def __call__(self) -> Any:
        rows = self.take() if self.kept is None else self.kept
        self.kept = rows if self.keeps else None
        return rows
