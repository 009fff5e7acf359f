"""Scores of the k-mer kernels, which are sums of one weight for each window of a sequence."""

import copy
import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._boundary.control import Budget
from .._boundary.types import Floats
from .._estimators.nested import Nested
from .._kernels.gram import Gram
from .._kernels.objects import Scaled, Sum
from .._validation import samples as _samples
from .._validation.parameters import NONE, POSITIVE_COUNT, score_among

# Each kernel's parameter for the length of its windows.
_WINDOWS = {"spectrum": "k", "mismatch": "k", "gapped_kmer": "length"}
# All possible k-mers are weighed if they are no more than this many.
_MOST_KMERS = 4**12
_SCORED_TOGETHER = 1 << 16


class _Part:
    """One k-mer kernel of a weighted sum."""

    def __init__(self, svm: Any, leaf: Any, factor: float) -> None:
        self.values, self.raw = leaf.values(), leaf.with_params(normalize=False)
        self.length, self.vectors = self.values[_WINDOWS[leaf.name]], svm.support_vectors_
        self.svm = copy.copy(svm)
        vars(self.svm).update(
            kernel_=self.raw,
            dual_coef_=factor * svm.dual_coef_ * self.scales(self.vectors),
            intercept_=0 * svm.intercept_,
            _cache=[],
        )

    def scales(self, sequences: Any) -> Floats:
        """What normalising multiplies each sequence's values by."""
        if not (self.values["normalize"] and len(sequences)):
            return np.ones(len(sequences))
        own = Gram(self.raw, sequences, Budget(self.svm.n_jobs)).diagonal()
        return np.where(own > 0, own, np.inf) ** -0.5

    def windows(self, sequence: Any) -> list[Any]:
        return [sequence[i : i + self.length] for i in range(len(sequence) + 1 - self.length)]

    def weights(self, windows: Iterable[Any]) -> Floats:
        """A column for each score."""
        samples = np.fromiter(windows, dtype=object)
        if not len(samples):
            return np.empty((0, len(self.svm.intercept_)))
        found: Floats = self.svm._model().scores(samples, self.svm.n_jobs)
        return found

    def kmers(self) -> Iterable[Any]:
        """Those that may have a weight."""
        vectors, is_dna = list(self.vectors), self.values["alphabet"] == "dna"
        if not vectors:
            return ()
        empty = vectors[0][:0]
        letters = sorted({own[i : i + 1] for own in vectors for i in range(len(own))}, key=repr)
        if is_dna:
            *letters, uracil = (c.encode() if isinstance(empty, bytes) else c for c in "ACGTU")
            vectors = [own.upper().replace(uracil, letters[3]) for own in vectors]
        if self.raw.name != "spectrum" and len(letters) ** self.length <= _MOST_KMERS:
            if isinstance(empty, tuple):
                return itertools.product([token for (token,) in letters], repeat=self.length)
            return map(empty.join, itertools.product(letters, repeat=self.length))
        found = dict.fromkeys(window for own in vectors for window in self.windows(own))
        return [kmer for kmer in found if not (is_dna and kmer.strip(empty.join(letters)))]


def _parts(model: Any, caller: str) -> tuple[Nested, list[_Part]]:
    nested = Nested.of(model)
    svm = nested.svm(caller)

    def visit(kernel: Any, factor: float) -> Iterator[_Part]:
        if isinstance(kernel, Scaled):
            yield from visit(kernel.kernel, factor * kernel.scale)
        elif isinstance(kernel, Sum):
            yield from (*visit(kernel.k1, factor), *visit(kernel.k2, factor))
        elif (
            getattr(kernel, "bundled", False)
            and kernel.name in _WINDOWS
            and kernel.columns is None
            and kernel.values().get("kernel_type") != 3
        ):
            yield _Part(svm, kernel, factor)
        else:
            raise ValueError(
                f"{caller} needs a sum over k-mers: spectrum, mismatch, gapped_kmer of types 0 to "
                f"2, or a weighted sum of those, with no constant and no `.on`. This model has "
                f"{getattr(svm, 'kernel_', 'no kernel')}."
            )

    return nested, list(visit(getattr(svm, "kernel_", svm), 1.0))


def positions(model: Any, sequences: Any) -> list[Floats]:
    """Split each sequence's score, less the intercept, among its positions.

    Each window's weight is shared evenly by the positions in it.

    Parameters
    ----------
    model : estimator, search or Pipeline
        With `spectrum`, `mismatch` or `gapped_kmer`, or a weighted sum of them.
    sequences : strings, or lists of tokens

    Returns
    -------
    For each sequence, an array of its length. With several pairs or outputs, each has a column.
    """
    nested, parts = _parts(model, "positions")
    samples = _samples.validate(nested.transform(sequences), parts[0].raw.kind)
    scores = len(nested.last.intercept_)
    found = [np.zeros((len(sequence), scores)) for sequence in samples]
    batches = min(sum(map(len, samples)) // _SCORED_TOGETHER + 1, len(samples))
    for part, rows in itertools.product(parts, np.array_split(range(len(samples)), batches)):
        windows = [part.windows(sequence) for sequence in samples[rows]]
        weights = part.weights(itertools.chain.from_iterable(windows)) / part.length
        by_row = np.split(weights, np.cumsum([len(own) for own in windows])[:-1])
        for row, own, scale in zip(rows, by_row, part.scales(samples[rows]), strict=True):
            for offset in range(part.length):
                found[row][offset : offset + len(own)] += scale * own
    return [own[:, 0] if scores == 1 else own for own in found]


def kmers(model: Any, top: int | None = 20, *, score: int | None = None) -> list[tuple[Any, float]]:
    """The k-mers that raise a model's score the most, with their weights, largest first.

    A sequence's score is the intercept plus its windows' weights, over its norm if the kernel
    normalises. Where there are over 4^12 possible k-mers, those in the support vectors are ranked.

    Parameters
    ----------
    model : estimator, search or Pipeline
        As for `positions`.
    top : int or None, default=20
        How many to give. None gives all, so the last ones lower the score the most.
    score : int, optional
        Which pair or output, if the model has several.
    """
    (NONE | POSITIVE_COUNT).check(top, "top", "kmers")
    nested, parts = _parts(model, "kmers")
    if (count := len(nested.last.intercept_)) > 1 or score is not None:
        score_among(count).check(score, "score", "kmers")
    best: list[tuple[Any, float]] = []
    for length in sorted({part.length for part in parts}):
        same = [part for part in parts if part.length == length]
        candidates = itertools.chain.from_iterable(part.kmers() for part in same)
        distinct = dict.fromkeys(candidates) if len(same) > 1 else candidates
        for batch in itertools.batched(distinct, _SCORED_TOGETHER, strict=False):
            weights = np.sum([part.weights(batch)[:, score or 0] for part in same], axis=0)
            best += [(batch[i], float(weights[i])) for i in np.argsort(-weights)[:top]]
    return heapq.nlargest(top or len(best), best, key=lambda pair: pair[1])
