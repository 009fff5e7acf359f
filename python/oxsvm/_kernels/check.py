"""Tests that a kernel is fit to train with."""

import timeit
from typing import Any

import numpy as np

from .._boundary.control import Budget
from .._boundary.types import BlockFunction, Floats
from .._validation import samples as _samples
from .definition import NativeDefinition
from .gram import Gram, all_rows
from .objects import BaseKernel, as_kernel
from .resolve import LocalData, resolve

# The eigenvalues of this many samples take a few milliseconds.
_MOST_SAMPLES = 200


def check_kernel(
    kernel: str | BaseKernel | BlockFunction, samples: Any, *, tol: float = 1e-6
) -> float:
    """Raise a ValueError unless `kernel` behaves as a kernel should on `samples`, and time it.

    It must be symmetric; give the same values in any block, for new samples as for training ones,
    and on its diagonal; and be positive semi-definite, unless it declares that it is not.

    Parameters
    ----------
    kernel : str, Kernel or callable
    samples : array-like
        Of the kind that the kernel takes. At most 200, evenly spaced, are used.
    tol : float, default=1e-6
        The error allowed, relative to the largest value.

    Returns
    -------
    The seconds that one value takes on one thread, in a block of these samples.
    """
    kernel = as_kernel(kernel)
    samples = _samples.validate(samples, kernel.kind)
    count = _samples.count(samples)
    samples = _samples.take(
        samples, np.linspace(0, count - 1, min(count, _MOST_SAMPLES)).astype(int)
    )
    rows = all_rows(samples)
    gram = Gram(resolve(kernel, None, LocalData(samples, None, None)), samples, Budget(1)).probed()
    whole = gram.block(gram.own(), rows, rows)

    def compare(found: Floats, expected: Floats, fault: str) -> None:
        error = abs(found - expected).max()
        if not error <= tol * abs(expected).max():
            raise ValueError(f"{kernel!r} {fault}: values differ by up to {error:.3g}.")

    compare(whole.T, whole, "is not symmetric")
    some, others = rows[::-2].copy(), rows[: len(rows) // 3 + 1]
    as_new = gram.against(_samples.take(samples, some))
    block = gram.block(as_new, rows[: len(some)], others)
    compare(block, whole[np.ix_(some, others)], "depends on the block that it is asked for")
    alone = [gram.block(gram.own(), row, row)[0, 0] for row in rows[:, None]]
    compare(np.array(alone), whole.diagonal(), "has a diagonal that disagrees with its blocks")
    for leaf in gram.kernel.leaves():
        if isinstance(leaf.definition, NativeDefinition):
            own = Gram(leaf, _samples.validate(samples, leaf.kind))
            block = own.block(own.own(), rows, rows)
            compare(own.diagonal(), block.diagonal(), "has a `diagonal` that disagrees with `fill`")
    if kernel.is_psd:
        values = np.linalg.eigvalsh(whole)
        if values[0] < -tol * abs(values).max():
            raise ValueError(
                f"{kernel!r} is not positive semi-definite: an eigenvalue is {values[0]:.3g}. If "
                "that is intended, register it with psd=False."
            )
    times = timeit.repeat(lambda: gram.block(gram.own(), rows, rows), number=1, repeat=2)
    return min(times) / whole.size
