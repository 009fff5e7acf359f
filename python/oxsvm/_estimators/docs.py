"""Documentation that several estimators share, written once."""

import inspect
import textwrap
from collections.abc import Callable, Iterable

# Each entry is a type, then a description.
PARAMETERS = {
    "C": ("float", "The cost of errors. Higher fits the training data more closely."),
    "nu": ("float", "In (0, 1]: at most this share are errors, and at least it support vectors."),
    "epsilon": ("float", "Errors up to this size cost nothing."),
    "quantile": (
        "float or list",
        "Targets above the prediction cost 2 * quantile, and those below 2 * (1 - quantile). With "
        "`epsilon=0`, that predicts this quantile. A list gives a column for each.",
    ),
    "kernel": (
        "str, Kernel or callable",
        "A name from `available_kernels()`, a `Kernel`, or a block function `f(A, B)`.",
    ),
    "degree": ("int", 'The power of `kernel="poly"`.'),
    "gamma": (
        '"scale", "auto" or float',
        'Fills any gamma that the kernel leaves unset. "scale" is 1 / (n_features * X.var()), '
        'with rows counted by `sample_weight`; "auto" is 1 / n_features.',
    ),
    "coef0": ("float", 'The constant term of `kernel="poly"` and `kernel="sigmoid"`.'),
    "loss": ('"hinge" or "squared_hinge"', "Whether slack is paid for linearly or squared."),
    "shrinking": ("bool", "Set aside samples that look settled. It affects only the speed."),
    "probability": ("bool", "Fit Platt scaling on five folds, to enable `predict_proba`."),
    "tol": ("float", "Stop when the KKT gap, `kkt_gap_`, is at most this."),
    "cache_size": (
        'float or "auto"',
        'Megabytes for kernel values, in total over all threads. "auto" allows up to a quarter '
        "of the memory that the process may use.",
    ),
    "class_weight": (
        'dict, list of dicts, "balanced" or None',
        'A factor on the weights of each class. "balanced" gives all the same total weight. '
        "Several labels are weighted one by one, and a list has a dict for each.",
    ),
    "verbose": ("bool or int", "Show a progress bar with the gap."),
    "max_iter": ("int", "The most SMO iterations for each pair of classes, or -1 for no limit."),
    "max_time": ("float or None", "Seconds after which to keep the model so far, with a warning."),
    "decision_function_shape": ('"ovr" or "ovo"', "A score for each class, or for each pair."),
    "break_ties": (
        "bool",
        'Break tied votes by the "ovr" scores, not in favour of the first class.',
    ),
    "random_state": ("int, RandomState or None", "Seeds the folds of `probability=True`."),
    "warm_start": ("bool", "Start from the last fit. Rows must keep their order; more may follow."),
    "n_jobs": (
        "int or None",
        "Threads. None is every core that the process may use, up to OMP_NUM_THREADS or a limit "
        "from threadpoolctl; -1 is every core, -2 all but one. It never changes a bit of the "
        "result.",
    ),
}

KERNEL_ATTRIBUTES = {
    "support_": ("ndarray", "The support vectors' rows in X, grouped by class."),
    "support_vectors_": ("ndarray, CSR or samples", 'A copy of them. Empty for "precomputed".'),
    "n_support_": ("ndarray", "How many each class has."),
    "dual_coef_": ("ndarray or CSR", "Their coefficients: in scikit-learn's layout, or by output."),
    "intercept_": ("ndarray", "The constant term of each class pair or output."),
    "coef_": ("ndarray or CSR", "Each pair's weights, for the linear kernel."),
    "kernel_": ("Kernel", "The kernel used, with its gamma filled in."),
    "gamma_": ("float or None", "The gamma used, if the kernel has one."),
    "margin_": ("ndarray", "Each pair's geometric margin, 1 / ||w||."),
    "kkt_gap_": ("float", "The largest gap left in any pair, to compare with `tol`."),
    "n_iter_": ("ndarray or int", "The SMO iterations that each class pair took."),
    "fit_status_": ("int", "0 if the fit converged, else 1."),
    "shape_fit_": ("tuple", "The shape of X."),
}
type Entries = dict[str, tuple[str, str]]


def document[Class: type](
    attributes: Entries, **overrides: tuple[str, str]
) -> Callable[[Class], Class]:
    """Inserts numpydoc sections for the class's parameters and these `attributes`."""

    def decorate(cls: Class) -> Class:
        known = PARAMETERS | overrides
        parameters = (
            (name, f"{known[name][0]}{_default(parameter)}", known[name][1])
            for name, parameter in inspect.signature(cls).parameters.items()
        )
        fitted = ((name, *entry) for name, entry in attributes.items())
        sections = _section("Parameters", parameters), _section("Attributes", fitted)
        summary, title, examples = inspect.cleandoc(cls.__doc__ or "").partition("\n\nExamples\n")
        cls.__doc__ = "\n\n".join([summary, *sections]) + title + examples
        return cls

    return decorate


def _default(parameter: inspect.Parameter) -> str:
    return "" if parameter.default is parameter.empty else f", default={parameter.default!r}"


def _section(title: str, entries: Iterable[tuple[str, str, str]]) -> str:
    lines = [title, "-" * len(title)]
    for name, kind, text in entries:
        lines += [f"{name} : {kind}", textwrap.indent(textwrap.fill(text, 76), "    ")]
    return "\n".join(lines)
