"""Searches for kernel models. A kernel's folds and path share its values and their solutions."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from .. import _native
from .._boundary.control import Budget
from .._boundary.records import Fitted, Output, Split, Standard, TrainingSet
from .._boundary.types import Floats, Numbers, Report
from .._estimators.kernel_parameter import kernel_of, takes_gamma
from .._estimators.kernel_svm import KnownScores, bind, solve
from .._estimators.report import warn
from .._kernels.gram import Gram, all_rows, square
from .._kernels.objects import BaseKernel
from .._kernels.resolve import LocalData, lacks_gamma, resolve
from .._model.packed import decide
from .._model.pairs import sign
from .._validation import samples as _samples
from .._validation.parameters import ParameterError
from . import grid as _grid
from .base import Path, Runner, SearchCV, with_params
from .folds import Batch, Fold, Folds
from .grid import KERNEL_PREFIX, Cell
from .results import Outcome

# The ends of the default axes, as powers of 2 times the data's own scale, and how many values.
_C_RANGE = -3, 9, 7
_GAMMA_RANGE = -6, 4, 6
_PROBE_ROWS = 64


class KernelSearch(SearchCV):
    Cs: Any
    gammas: Any
    kernel: Any
    kernel_grid: Any

    def _validate(self, template: Any, X: Any) -> Any:
        if self.preprocessor is not None and self.kernel == "precomputed":
            raise ParameterError("A precomputed kernel has no features for a preprocessor to fit.")
        return template._validate_training_samples(X, kernel_of(template))

    def _training(
        self, model: Any, targets: Any, weights: Floats, test: Numbers, inner: list[Split]
    ) -> TrainingSet:
        training: TrainingSet = model._training_set(targets, weights)
        return training._replace(held_out=test, calibration=model._calibration(inner))

    def _plan(self, data: Folds) -> tuple[dict[str, list[Any]], Runner]:
        own = {
            KERNEL_PREFIX + name: list(self.kernel_grid[name])
            for name in sorted(self.kernel_grid or ())
        }
        runner = KernelRunner(self, kernel_of(data.template), data.weights)
        # Each is built now, so that a bad value is refused before any work.
        kernel, *others = (
            runner.variant(dict(zip(own, values, strict=True)))
            for values in itertools.product(*own.values())
        )
        if any(_form(other) != _form(kernel) for other in others):
            raise ParameterError(
                "kernel_grid searches one kernel's parameters, but these values change which "
                "kernel it is, and so what gamma means. Run a search for each."
            )
        local, has_gamma = (
            LocalData(data.samples, data.weights, self.n_jobs),
            takes_gamma(self, kernel),
        )
        if self.gammas is not None and not has_gamma:
            warn(f"gammas is ignored: {kernel!r} has no unset gamma.")
        scale = 1.0 if is_classifier(self) else _grid.target_scale(data.targets, data.weights)
        if np.ndim(self.Cs):
            axes = {"C": list(map(float, self.Cs))}
        else:
            size = _kernel_size(resolve(kernel, "scale" if has_gamma else None, local), local)
            axes = {"C": _grid.spaced(scale / size, *_C_RANGE, self.Cs)}
        if hasattr(self, "epsilons"):
            axes["epsilon"] = _grid.epsilons(self.epsilons, scale)
        if has_gamma and np.ndim(self.gammas):
            axes["gamma"] = [_gammas(gamma, kernel, local)[0] for gamma in self.gammas]
        elif has_gamma:
            scales = _gammas("scale", kernel, local)
            axes["gamma"] = _grid.spaced(scales[0], *_GAMMA_RANGE, self.gammas)
            runner.ratios = (
                [scale / scales[0] for scale in scales] if kernel.kind == "table" else []
            )
        runner.has_one_kernel = all(
            len(values) == 1 for values in (axes.get("gamma", [0]), *own.values())
        )
        return axes | own, runner

    def _predictions(self, model: Any, scores: Floats) -> Any:
        if model._output_dtype:
            return scores >= 0
        if len(model.classes_) == 2:
            return model.classes_[(scores[:, 0] >= 0).astype(np.intp)]
        if model.break_ties:
            return model.classes_[
                decide(scores, Output("votes", len(model.classes_))).argmax(axis=1)
            ]
        return model.classes_[
            decide(scores, Output("winner", len(model.classes_)))[:, 0].astype(np.intp)
        ]

    def _decision_values(self, model: Any, scores: Floats) -> Floats:
        by_class = len(model.n_support_) > 2 and model.decision_function_shape == "ovr"
        return decide(scores, Output("votes", len(model.classes_))) if by_class else scores


class KernelRunner(Runner):
    has_one_kernel = False

    def __init__(self, search: KernelSearch, kernel: BaseKernel, weights: Floats) -> None:
        self.search, self.kernel, self.weights = search, kernel, weights
        self.ratios: list[float] = []
        """Parts with their own columns keep their gammas in the proportion of their scales."""
        self.matrices: dict[Cell, Floats] = {}
        """The values of an expensive kernel on all samples: the best one's, and the latest."""

    def variant(self, params: dict[str, Any]) -> BaseKernel:
        own = {
            name.removeprefix(KERNEL_PREFIX): value
            for name, value in params.items()
            if name.startswith(KERNEL_PREFIX)
        }
        kernel: BaseKernel = clone(self.kernel).set_params(**own) if own else self.kernel
        if len(self.ratios) > 1:
            # The first part is left to the estimator's gamma.
            gammas = iter([None, *(params["gamma"] * ratio for ratio in self.ratios[1:])])
            kernel = kernel.map(
                lambda leaf: leaf.with_params(gamma=next(gammas)) if lacks_gamma(leaf) else leaf
            )
        return kernel

    def implied(self, params: dict[str, Any]) -> dict[str, Any]:
        if len(self.ratios) < 2:
            return {}
        before, after = self.kernel.get_params(), self.variant(params).get_params()  # type: ignore[attr-defined]
        unset = (name for name in before if name.endswith("gamma") and before[name] is None)
        return {KERNEL_PREFIX + name: after[name] for name in unset if after[name] is not None}

    def settings(self, params: dict[str, Any]) -> dict[str, Any]:
        """A cell's parameters, as the estimator takes them."""
        plain = {
            name: value for name, value in params.items() if not name.startswith(KERNEL_PREFIX)
        }
        if (kernel := self.variant(params)) is self.kernel:
            return plain
        return plain | {"kernel": kernel, "degree": 3, "coef0": 0.0}

    def run(
        self, path: Path, batch: Batch, budget: Budget, report: Report | None
    ) -> Iterator[Outcome]:
        cells, (samples, folds) = list(path.cells.values()), batch
        solver, sets = folds[0].model, [fold.training for fold in folds]
        # Without a preprocessor, the kernel is the one that the refit will have.
        weights = self.weights if folds[0].preprocessor is None else folds[0].weights
        kernel = resolve(
            self.variant(cells[0]),
            cells[0].get("gamma"),
            LocalData(samples, weights, budget.n_jobs),
        )
        options, gram = solver._options(len(weights), convex=kernel.is_psd), None
        size = 8 * len(weights) ** 2 * (1 if self.has_one_kernel else 2)
        if path.kernel not in self.matrices:
            gram = bind(kernel, samples, budget, centred=True)
            if (
                self.search.preprocessor is None
                and not kernel._standard
                and size < 0.9 * options.cache_bytes
                and _native.is_expensive(gram)
            ):
                with contextlib.suppress(_native.OutOfTime):
                    self.matrices[path.kernel] = square(gram, len(weights), budget)
        if path.kernel in self.matrices:
            gram = Standard("precomputed", self.matrices[path.kernel])
            options = options._replace(cache_bytes=options.cache_bytes - size)
        formulations = [with_params(solver, cell)._formulation() for cell in cells]
        models = solve(gram, sets, formulations, options, budget.logged_control(report))
        for fold, own in zip(folds, models, strict=True):
            for (cell, params), fitted in zip(path.cells.items(), own, strict=True):
                by_pair = fitted.held_out.reshape(len(fitted.intercepts), -1)
                known = np.ascontiguousarray(sign(len(fitted.counts)) * by_pair.T)
                model = partial(
                    self.model, fold, params, fitted, kernel, KnownScores(None, known, samples)
                )
                # A named scorer asks only for what the known scores give, so row numbers will do.
                score = self.search._score(fold, known, model, fold.test)
                yield Outcome(cell, fold.number, score, known, fitted.gap, fitted.stop)

    def model(
        self,
        fold: Fold,
        params: dict[str, Any],
        fitted: Fitted,
        kernel: BaseKernel,
        known: KnownScores,
        X: Any,
    ) -> Any:
        model = with_params(fold.model, self.settings(params) | {"_known": known._replace(X=X)})
        model._adopt(fitted, kernel, known.samples)
        return model

    def keep_only(self, kernel: Cell | None) -> None:
        self.matrices = {own: values for own, values in self.matrices.items() if own == kernel}

    def refit(self, model: Any, params: dict[str, Any], kernel: Cell, *arguments: Any) -> Any:
        return model.set_params(**self.settings(params))._fit(
            *arguments, values=self.matrices.get(kernel)
        )


def _form(kernel: BaseKernel) -> list[Any]:
    return [(leaf.name, leaf.columns) for leaf in kernel.leaves() if lacks_gamma(leaf)]


def _gammas(gamma: Any, kernel: BaseKernel, data: LocalData) -> list[float]:
    """What `gamma` comes to in each part that lacks one."""
    if not isinstance(gamma, str):
        return [float(gamma)]
    pairs = zip(kernel.leaves(), resolve(kernel, gamma, data).leaves(), strict=True)
    return [float(new.values().get("gamma") or 1) for old, new in pairs if lacks_gamma(old)]


def _kernel_size(kernel: BaseKernel, data: LocalData) -> float:
    """The samples' variance in the kernel's space, to the nearest power of 16."""
    samples, rows = data.samples, all_rows(data.samples)[data.weights > 0]
    rows = rows[:: max(1, len(rows) // _PROBE_ROWS)].copy()
    if kernel._standard != "precomputed":
        samples = _samples.take(samples, rows)
        rows = all_rows(samples)
    gram = Gram(kernel, samples)
    block = gram.block(gram.own(centred=True), rows, rows, centred=True)
    variance = block.diagonal().mean() - block.mean()
    return float(16 ** np.round(np.log2(variance) / 4)) if variance > 0 else 1.0
