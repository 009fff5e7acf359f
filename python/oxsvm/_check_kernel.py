"""Tests that a kernel is fit to train with."""

from typing import Any

import numpy as np

from . import _samples
from ._definition import NativeDefinition
from ._gram import Gram, all_rows, prepare
from ._kernel import BaseKernel, Kernel
from ._resolve import resolve
from ._types import BlockFunction, Floats

# The eigenvalues of this many samples take a few milliseconds.
_MOST_SAMPLES = 200


def check_kernel(
    kernel: str | BaseKernel | BlockFunction, samples: Any, *, tol: float = 1e-6
) -> None:
    """Raise a ValueError unless `kernel` behaves as a kernel should on `samples`.

    It must be symmetric; give the same values in any block, for new samples as for training ones,
    and on its diagonal; and be positive semi-definite, unless it declares that it is not.

    Parameters
    ----------
    kernel : str, Kernel or callable
    samples : array-like
        Of the kind that the kernel takes. At most 200, evenly spaced, are used.
    tol : float, default=1e-6
        The error allowed, relative to the largest value.
    """
    kernel = kernel if isinstance(kernel, BaseKernel) else Kernel(kernel)
    samples = _samples.validate(samples, kernel.kind)
    count = _samples.count(samples)
    samples = _samples.take(
        samples, np.linspace(0, count - 1, min(count, _MOST_SAMPLES)).astype(int)
    )
    rows = all_rows(samples)
    kernel = resolve(kernel, None, samples, np.ones(len(rows)), None)
    gram = Gram(kernel, samples)
    gram.probe_functions()
    whole = gram.block(gram.own(), rows, rows, None)

    def compare(found: Floats, expected: Floats, fault: str) -> None:
        error = abs(found - expected).max()
        if not error <= tol * abs(expected).max():
            raise ValueError(f"{kernel!r} {fault}: values differ by up to {error:.3g}.")

    compare(whole.T, whole, "is not symmetric")
    some, others = rows[::-2].copy(), rows[: len(rows) // 3 + 1]
    as_new = gram.against(_samples.take(samples, some))
    block = gram.block(as_new, rows[: len(some)], others, None)
    compare(block, whole[np.ix_(some, others)], "depends on the block that it is asked for")
    alone = [gram.block(gram.own(), row, row, None)[0, 0] for row in rows[:, None]]
    compare(np.array(alone), whole.diagonal(), "has a diagonal that disagrees with its blocks")
    for leaf in kernel.leaves():
        if isinstance(leaf.definition, NativeDefinition):
            declared = prepare(leaf, samples).diagonal(rows.tolist())
            compare(
                declared, leaf(samples).diagonal(), "has a `diagonal` that disagrees with `fill`"
            )
    if kernel.is_psd:
        values = np.linalg.eigvalsh(whole)
        if values[0] < -tol * abs(values).max():
            raise ValueError(
                f"{kernel!r} is not positive semi-definite: an eigenvalue is {values[0]:.3g}. If "
                "that is intended, register it with psd=False."
            )
