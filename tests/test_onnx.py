import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, curve, data_for, documents
from sklearn import svm
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from oxsvm import SVC, SVCCV, SVR, Kernel, Landmarks, LinearSVC, LinearSVR
from oxsvm.io import from_sklearn, register_onnx_converters, to_onnx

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
    SVC(kernel=(Kernel("linear") + 1) ** 2, C=0.01),
    LinearSVC(probability=True, random_state=0),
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
        (svm.SVC(), (X, y), "not scikit-learn's SVC. Convert it with oxsvm.io.from_sklearn"),
        (make_pipeline(StandardScaler(), SVC()), (X + 1e7, y), "float32.*StandardScaler"),
        (SVC(kernel=Kernel("rbf").on([0])), (X, y), r"cannot hold the kernel.*on\(\[0\]\)"),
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


def run(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    feed = X if isinstance(X, dict) else {"X": X.astype(np.float32)}
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), PCA(3), SVC(probability=True, random_state=0)),
        make_pipeline(StandardScaler(), Landmarks(n_components=9, random_state=0), LinearSVC()),
        SVCCV(preprocessor=StandardScaler(), Cs=[1], gammas=[0.1]),
    ],
)
def test_a_pipeline_has_the_outputs_of_its_last_step(model):
    X, y = blobs(classes=3)
    graph = to_onnx(model.fit(X * 50 + 9, y))
    assert [output.name for output in graph.graph.output][:2] == ["label", "scores"]
    labels, found, *_ = run(graph, X * 50)
    assert_array_equal(labels, model.predict(X * 50))
    assert_allclose(found, model.decision_function(X * 50), atol=1e-4)


def test_a_pipeline_on_named_columns():
    frame = pd.DataFrame({"size": X[:, 0].astype("float32"), "kind": np.where(y, "a", "b")})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"]))
    model = make_pipeline(columns, SVR()).fit(frame, target)
    [found] = run(to_onnx(model, frame[:2]), {n: frame[[n]].to_numpy() for n in frame})
    assert_allclose(found, model.predict(frame), atol=1e-5)


def test_our_model_inside_another_last_step():
    model = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC())).fit(X, y)
    found = pd.DataFrame(run(to_onnx(model), X)[1])
    assert_allclose(found, model.predict_proba(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Liblinear")
@pytest.mark.parametrize("labels", [[3, -1], ["a", "b", "c"]], ids=str)
@pytest.mark.parametrize("kind", [*ESTIMATORS, "probabilities"])
def test_skl2onnx_gives_ours_the_outputs_of_scikit_learns(kind, labels):
    theirs = svm.SVC(probability=True) if kind == "probabilities" else getattr(svm, kind.__name__)()
    X, y = data_for(theirs, classes=len(labels))
    y, X = np.array(labels)[y] if is_classifier(theirs) else y, X.astype(np.float32)
    theirs = make_pipeline(StandardScaler(), theirs).fit(X, y)
    register_onnx_converters()
    graphs = [
        skl2onnx.to_onnx(m, X[:1], target_opset=18, options={id(m[-1]): {}})
        for m in (from_sklearn(theirs), theirs)
    ]
    assert [own.name for own in graphs[0].graph.output] == [o.name for o in graphs[1].graph.output]
    session = onnxruntime.InferenceSession(graphs[1].SerializeToString())
    for found, expected in zip(run(graphs[0], X), session.run(None, {"X": X}), strict=True):
        assert np.shape(found) == np.shape(expected)
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), atol=5e-3)


@pytest.mark.filterwarnings("ignore:The best")
def test_skl2onnx_takes_a_search():
    register_onnx_converters()
    model = SVCCV(preprocessor=StandardScaler(), Cs=[1], gammas=[0.1]).fit(X, y)
    labels, _ = run(skl2onnx.to_onnx(model, X[:1].astype(np.float32), target_opset=18), X)
    assert_array_equal(labels, model.predict(X))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes_make_a_file_of_the_models_size(kernel):
    X, y = blobs(1500, 120, classes=150, shift=9)
    model = SVC(kernel=kernel, probability=True, random_state=0).fit(X, y)
    graph, new = to_onnx(model), X[:40].astype(np.float32) * 0.7
    assert graph.ByteSize() < 1.5 * len(pickle.dumps(model))
    labels, _, probabilities = run(graph, new)
    assert_array_equal(labels, model.predict(new))
    assert_allclose(probabilities, model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_wide_sparse_rows_make_a_file_of_the_models_size(kernel):
    X, y = documents(700, 2**20, classes=3)
    model = SVC(kernel=kernel).fit(X, y)
    graph = to_onnx(model)
    assert graph.ByteSize() < 2 * len(pickle.dumps(model))
    assert_allclose(run(graph, X[:4].toarray())[1], model.decision_function(X[:4]), atol=1e-5)


def test_a_column_may_not_have_an_outputs_name():
    frame = pd.DataFrame({"scores": X[:, 0].astype("float32")})
    model = make_pipeline(make_column_transformer((StandardScaler(), ["scores"])), SVC())
    with pytest.raises(ValueError, match=r"'scores'.*Rename"):
        to_onnx(model.fit(frame, y), frame[:1])


def test_a_pipeline_that_its_graph_would_change_is_refused():
    raw = X + np.array([1.7e9, 0, 0, 0])
    with pytest.raises(ValueError, match=r"float32.*PCA"):
        to_onnx(make_pipeline(PCA(), SVC()).fit(raw, y))
    with pytest.raises(ValueError, match="differ from this Pipeline's"):
        to_onnx(make_pipeline(KBinsDiscretizer(encode="ordinal"), SVC()).fit(raw, y), raw)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_skl2onnx_takes_ours_in_one_against_the_rest(kind):
    register_onnx_converters()
    X, y = blobs(classes=3)
    model = OneVsRestClassifier(kind()).fit(X, y)
    graph = skl2onnx.to_onnx(model, X[:1].astype(np.float32), target_opset=17)
    labels, _ = onnxruntime.InferenceSession(graph.SerializeToString()).run(
        None, {"X": X.astype("f")}
    )
    assert_array_equal(labels, model.predict(X))
