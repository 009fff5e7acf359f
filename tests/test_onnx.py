import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import KERNEL_ESTIMATORS, blobs, curve, data_for
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import make_pipeline

from oxsvm import SVC, SVR, Kernel, LinearSVC, LinearSVR
from oxsvm.io import to_onnx

MODELS = [
    *(
        kind(kernel=name, gamma=0.1, coef0=0.2)
        for kind in KERNEL_ESTIMATORS
        for name in ("linear", "poly", "rbf", "sigmoid")
    ),
    SVC(C=1e4, probability=True, random_state=0),
    SVC(decision_function_shape="ovo"),
    SVC(break_ties=True),
    SVC(kernel=0.5 * Kernel("rbf") + Kernel("linear") * Kernel("poly", degree=2)),
    SVR(epsilon=99),
    LinearSVC(),
    LinearSVC(fit_intercept=False),
    LinearSVR(),
]


@pytest.mark.parametrize("labels", [[3, -1], ["né", "b", "01", "d"]], ids=str)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_onnxruntime_gives_the_models_answers(model, labels):
    X, y = data_for(model, 120, 6, len(labels))
    model = clone(model).fit(
        sp.csr_array(X + 1) if len(labels) == 2 else X + 1,
        np.array(labels)[y] if is_classifier(model) else y,
    )
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    new = np.random.default_rng(1).normal(1, size=(400, 6)).astype(np.float32)
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": new})
    if is_regressor(model):
        assert_allclose(found, [model.predict(new)], rtol=1e-6)
        return
    assert_array_equal(found[0], model.predict(new))
    assert_allclose(found[1], model.decision_function(new), rtol=1e-6, atol=1e-8)
    if hasattr(model, "predict_proba"):
        assert_allclose(found[2], model.predict_proba(new), atol=1e-6)


(X, y), (_, target) = blobs(), curve()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (SVC(kernel="chi2"), (abs(X), y), "cannot hold the kernel Kernel.'chi2'"),
        (SVC(kernel="precomputed"), (X @ X.T, y), "precomputed"),
        (make_pipeline(SVC()), (X, y), "not Pipeline"),
        (SVC(), (X + 1e6, y), "float32"),
        (SVC(), (X * 1e60, y), "float32"),
        (SVR(), (X, target + 1e8), "float32"),
        (LinearSVC(), (X + 1e7, y), "float32"),
        (LinearSVR(), (X + 1e7, X[:, 0]), "float32"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(model.fit(*data))


def test_a_model_with_feature_names_converts_without_a_warning():
    X, y = blobs()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = to_onnx(SVC().fit(pd.DataFrame(X).add_prefix("x"), y))
    assert found.graph == to_onnx(SVC().fit(X, y)).graph


def test_no_transpose_is_left_for_a_runtime_to_fuse():
    # onnxruntime 1.20 to 1.24 fuse it with a product, into an operator that lacks float64.
    graph = to_onnx(SVC(probability=True).fit(*blobs(classes=3))).graph
    assert "Transpose" not in {node.op_type for node in graph.node}
