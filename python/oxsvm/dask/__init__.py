"""Fit and predict on Dask arrays. Needs the extra `dask`."""

import copy
import pickle
import time
from collections import Counter
from functools import cached_property
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
from distributed import get_client
from sklearn.base import clone, is_classifier

from .._boundary.types import Floats
from .._estimators.classifiers import SVC
from .._estimators.kernel_parameter import gamma_of, kernel_of
from .._estimators.probability import wants_probability
from .._estimators.regressors import SVR
from .._kernels.expression import Leaf
from .._kernels.objects import BaseKernel
from .._kernels.resolve import resolve
from .._validation import matrix as _matrix
from .._validation import targets as _targets
from .._validation.parameters import kind_of
from . import _cascade

__all__ = ["fit", "predict"]

# A round fetches at most this many violators, or half as many as the client holds if that is more.
_FEWEST_PER_ROUND = 1000
_delayed: Any = dask.delayed  # type: ignore[attr-defined]


def fit(estimator: Any, X: Any, y: Any, client: Any = None, *, sample_weight: Any = None) -> Any:
    """Fit an SVC or an SVR on a cluster, to the same optimum as a local fit.

    The workers solve their own chunks. The client solves the union of their support vectors, the
    workers send rows that violate that model, and so on until none does. Only those rows leave the
    workers, so the support vectors must fit on the client.

    Parameters
    ----------
    estimator : SVC or SVR
        It is not changed.
    X, y, sample_weight : Dask arrays
        Each chunk of rows is a shard. Chunks of X may be sparse, or strings for a string kernel.
    client : distributed.Client, optional
        The default is the current one.

    Returns
    -------
    A fitted copy of `estimator`. Its `cluster_report_` gives the `rounds`, the `rows_moved` and
    `bytes_moved` between the workers and the client, and the `most_rows` that the client held.
    """
    began, kernel = time.monotonic(), _check(estimator)
    client = get_client() if client is None else client
    X = _by_rows(X)
    shards = client.persist(_shards(estimator, kernel, X, y, sample_weight))
    classifies = is_classifier(estimator)
    labels, totals = zip(*_gather(client, _cascade.label_weights, shards, classifies), strict=True)
    classes, factors, kept = _weigh(estimator, np.concatenate(labels), np.concatenate(totals))
    resolved = resolve(kernel, gamma_of(estimator, kernel), _ShardedData(client, shards, X.shape))

    # Half of the tolerance is for the rows that the client holds, and half for the rest.
    solver = clone(estimator).set_params(kernel=resolved, gamma="scale", tol=estimator.tol / 2)
    solver.set_params(**({"class_weight": None} if classifies else {}))
    shards = client.persist(
        [
            _delayed(_cascade.encode)(shard, classes if classifies else None, factors)
            for shard in shards
        ]
    )
    model, rows, report = _iterate(client, solver, shards, began)

    vars(model).update(clone(estimator).get_params(deep=False))
    model.support_, model.shape_fit_ = rows.numbers[model.support_].astype(np.int32), X.shape
    if classifies:
        model.classes_, model.class_weight_ = classes[kept], factors[kept]
    model.cluster_report_ = report
    return model


def predict(model: Any, X: Any, *, method: str = "predict") -> Any:
    """A lazy Dask array of a fitted model's results for each chunk of `X`.

    `method` may also be "decision_function", "predict_proba" or any other that takes X.
    """
    X = _by_rows(X)
    blocks = X.to_delayed().ravel()
    first = next((i for i, size in enumerate(X.chunks[0]) if size), None)
    if first is None:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    # The result is computed later, when the caller may have fitted the model again.
    shared = _delayed(copy.deepcopy(model), traverse=False)
    [example] = dask.compute(_delayed(_apply)(shared, method, blocks[first], 1))  # type: ignore[attr-defined,no-untyped-call]
    from_delayed: Any = da.from_delayed
    parts = [
        from_delayed(
            _delayed(_apply)(shared, method, block), (size, *example.shape[1:]), example.dtype
        )
        for block, size in zip(blocks, X.chunks[0], strict=True)
        if size
    ]
    return da.concatenate(parts)  # type: ignore[no-untyped-call]


def _apply(model: Any, method: str, block: Any, most: int | None = None) -> Any:
    rows = _cascade.as_rows(block)
    return getattr(model, method)(rows if most is None else rows[:most])


def _check(estimator: Any) -> BaseKernel:
    if not isinstance(estimator, (SVC, SVR)):
        raise ValueError(
            f"oxsvm.dask.fit takes an SVC or an SVR of oxsvm's, not {kind_of(estimator)}."
        )
    estimator._check_parameters()
    if np.ndim(getattr(estimator, "quantile", 0)):
        raise ValueError("oxsvm.dask.fit takes one quantile at a time.")
    calibrated = isinstance(estimator, SVC) and wants_probability(estimator)
    if calibrated or estimator.kernel == "precomputed":
        raise ValueError(
            "oxsvm.dask.fit supports neither probability=True nor kernel='precomputed'. For "
            "probabilities, calibrate the fitted model on a sample with CalibratedClassifierCV."
        )
    return kernel_of(estimator)


def _by_rows(X: Any) -> Any:
    if not isinstance(X, da.Array):
        raise ValueError(f"X must be a Dask array, not {type(X).__name__}.")
    array: Any = X
    array = array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
    if array.shape[0] > _matrix.MOST_ROWS_OR_COLUMNS:
        raise ValueError(f"X may have at most {_matrix.MOST_ROWS_OR_COLUMNS} rows.")
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def _shards(estimator: Any, kernel: BaseKernel, X: Any, y: Any, weights: Any) -> list[Any]:
    def blocks(values: Any, name: str) -> Any:
        if not dask.is_dask_collection(values):  # type: ignore[attr-defined]
            values = da.from_array(np.asarray(values), chunks=-1)  # type: ignore[no-untyped-call]
        values = _by_rows(da.asarray(values))  # type: ignore[no-untyped-call]
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"oxsvm.dask.fit takes one column of {name}, not shape {values.shape}."
            )
        if values.shape[:1] != X.shape[:1]:
            raise ValueError(f"X has {X.shape[0]} samples, but {name} has shape {values.shape}.")
        return values.rechunk({0: X.chunks[0]}).to_delayed().ravel()

    sizes = X.chunks[0]
    weights = [None] * len(sizes) if weights is None else blocks(weights, "sample_weight")
    parts = zip(
        X.to_delayed().ravel(), blocks(y, "y"), weights, np.cumsum(sizes) - sizes, strict=True
    )
    validate, blank = _delayed(_cascade.validate_shard), type(estimator)()
    shards = [
        validate(*part, blank, kernel.kind) for part, size in zip(parts, sizes, strict=True) if size
    ]
    if not shards:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    return shards


def _gather(client: Any, function: Any, shards: list[Any], *arguments: Any) -> list[Any]:
    """Every task can be run again from the graph, so the loss of a worker loses nothing."""
    shared = [_delayed(argument, traverse=False) for argument in arguments]
    return list(
        client.gather(client.compute([_delayed(function)(shard, *shared) for shard in shards]))
    )


def _weigh(estimator: Any, labels: Any, totals: Floats) -> tuple[Any, Floats, Any]:
    """All the labels, their factors, and which of them carry weight."""
    totals = _targets.sample_weights(totals if len(totals) else 0, max(len(totals), 1))
    encoded = _targets.Labels(*np.unique(labels, return_inverse=True))
    factors = _targets.class_factors(getattr(estimator, "class_weight", None), encoded, totals)
    if is_classifier(estimator):
        _targets.require_two_classes(np.count_nonzero(factors))
    return encoded.classes, factors, factors > 0


class _ShardedData:
    """What resolves a kernel, gathered from the workers if it is asked for."""

    def __init__(self, client: Any, shards: list[Any], shape: tuple[int, ...]) -> None:
        self.client, self.shards, self.shape = client, shards, shape

    def selected(self, leaf: Leaf) -> NoReturn:
        raise ValueError("oxsvm.dask.fit does not take a kernel on groups of columns.")

    def columns(self, leaf: Leaf) -> int:
        if leaf.kind != "vectors":
            self.own_gamma(leaf)
        return self.shape[-1]

    def own_gamma(self, leaf: Leaf) -> NoReturn:
        raise ValueError(f"Give {leaf!r} a numeric gamma: it cannot be found over shards.")

    @cached_property
    def moments(self) -> tuple[float, float]:
        weights, means, variances = np.transpose(
            _gather(self.client, _cascade.moments, self.shards)
        )
        mean = float(np.average(means, weights=weights))
        return mean, float(np.average(variances + (means - mean) ** 2, weights=weights))

    @cached_property
    def has_tokens(self) -> bool:
        return any(_gather(self.client, _cascade.has_tokens, self.shards[:1]))

    @cached_property
    def symbols(self) -> Counter[Any]:
        return sum(_gather(self.client, _cascade.symbols, self.shards), Counter())


def _iterate(
    client: Any, solver: Any, shards: list[Any], began: float
) -> tuple[Any, _cascade.Rows, dict[str, int]]:
    report = dict.fromkeys(("rounds", "rows_moved", "bytes_moved", "most_rows"), 0)
    held: list[_cascade.Rows] = []
    limit, fetched = solver.max_time, np.empty(0, dtype=np.int64)
    silent = clone(solver).set_params(verbose=False)
    deadline = limit and time.time() + limit - (time.monotonic() - began)
    arrivals = _gather(client, _cascade.first_candidates, shards, silent, deadline)
    while True:
        rows = _cascade.join([*held, *arrivals])
        report["rounds"] += 1
        report["rows_moved"] += sum(len(part.y) for part in arrivals)
        report["bytes_moved"] += sum(part.size() for part in arrivals)
        report["most_rows"] = max(report["most_rows"], len(rows.y))
        fetched = np.concatenate([fetched, *(part.numbers for part in arrivals)])
        solver.max_time = limit and max(limit - (time.monotonic() - began), 1e-9)
        model, rows = _cascade.solve(solver, rows)
        if model.fit_status_:
            return model, rows, report

        report["bytes_moved"] += (
            len(pickle.dumps(model.support_vectors_))
            + rows.numbers.nbytes
            + 8 * model.dual_coef_.size
        ) * len(client.nthreads())
        most = max(_FEWEST_PER_ROUND, len(rows.y) // 2) // len(shards) + 1
        found = _gather(client, _cascade.violators, shards, model, rows.numbers, solver.tol, most)
        arrivals, worst = [part for part, _ in found], max(violation for _, violation in found)
        if worst <= solver.tol:
            model.kkt_gap_ = worst + max(model.kkt_gap_, worst)
            return model, rows, report
        # A row that came back after being dropped stays for good, so the loop must end.
        numbers, times = np.unique(fetched, return_counts=True)
        stays = rows.coefficients.any(axis=1) | np.isin(rows.numbers, numbers[times > 1])
        stays[np.unique(rows.y, return_index=True)[1] if is_classifier(solver) else 0] = True
        held = [rows.take(stays)]
