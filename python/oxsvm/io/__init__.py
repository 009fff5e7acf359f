"""Models in other forms: scikit-learn's estimators, LIBSVM's text, and ONNX.

For LIBSVM's data files, use `sklearn.datasets.load_svmlight_file`.
"""

from typing import Any

from ._libsvm import load_libsvm, save_libsvm
from ._sklearn import from_sklearn, to_sklearn

__all__ = [
    "from_sklearn",
    "load_libsvm",
    "register_onnx_converters",
    "save_libsvm",
    "to_onnx",
    "to_sklearn",
]


def to_onnx(model: Any, X: Any = None) -> Any:
    """Convert a fitted model, search or Pipeline to an `onnx.ModelProto`. Needs the extra `onnx`.

    The input, "X", is float32 of shape (n_samples, n_features). A regressor's output is
    "prediction". A classifier's or an outlier detector's are "label" and "scores", its
    `decision_function`; then "probabilities" if it has them.

    skl2onnx converts a Pipeline's other steps. If the last is not ours, it names the outputs too.

    Parameters
    ----------
    model : estimator or Pipeline
    X : array or DataFrame, optional
        Rows on which a Pipeline's graph is checked. One that takes text or columns by name needs
        them to set its inputs, as in `skl2onnx.to_onnx`: a frame has one for each column.

    Raises
    ------
    ValueError
        For a kernel that ONNX lacks, or a model that float32 inputs and outputs would change.
    """
    from ._onnx import convert

    return convert(model, X)


def register_onnx_converters() -> None:
    """Teach skl2onnx our estimators. They get the outputs that it gives scikit-learn's."""
    from ._onnx.converters import register

    register()
