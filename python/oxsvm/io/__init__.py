"""Models in other formats: LIBSVM's text, and ONNX.

For LIBSVM's data files, use `sklearn.datasets.load_svmlight_file`.
"""

from typing import Any

from ._libsvm import load_libsvm, save_libsvm

__all__ = ["load_libsvm", "save_libsvm", "to_onnx"]


def to_onnx(model: Any) -> Any:
    """Convert a fitted model to an `onnx.ModelProto`. Needs the extra `onnx`.

    The input, "X", is float32 of shape (n_samples, n_features). A regressor's output is
    "prediction". A classifier's or an outlier detector's are "label" and "scores", its
    `decision_function`; then "probabilities" if it has them.

    Raises
    ------
    ValueError
        For a kernel that ONNX lacks, or a model that float32 inputs and outputs would change.
    """
    from ._onnx import convert

    return convert(model)
