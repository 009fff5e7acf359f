"""On raw, offset and heavy-tailed data, the gap is true and every use gives the same model."""

import io
import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix, kkt_gap
from samples import blobs, dense, scores
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from oxsvm import SVC, SVR, Kernel
from oxsvm.io import load_libsvm, save_libsvm, to_onnx


def cubic(A, B):
    return (A @ B.T / A.shape[1] + 1) ** 3


KERNELS = {
    **{name: name for name in ("linear", "rbf", "poly", "sigmoid", "precomputed")},
    "function": cubic,
    "sum": Kernel("poly", coef0=1.0) + Kernel("rbf"),
    "product": 0.5 * Kernel("poly", degree=2, coef0=1.0) * Kernel(cubic),
    "plugin": Kernel("intersection"),
    "indefinite_plugin": Kernel("additive_chi2"),
    "string": Kernel("spectrum", k=2, normalize=False),
}


def draw(shape, name, kind, seed):
    rng = np.random.default_rng([seed, len(shape), len(name)])
    rows, columns = rng.choice([120, 500, 1200]), rng.integers(2, 9)
    X = rng.normal(size=(rows, columns))
    y = X[:, 0] + 0.5 * X[:, 1] ** 2 + 0.3 * rng.normal(size=rows)
    y = y if kind is SVR else np.digitize(y, [0, 1][: rng.integers(1, 3)])
    if shape == "raw":
        X *= 10 ** rng.uniform(-1, 6 if name == "linear" else 1, columns)
    elif shape == "offset":
        X += 10 ** rng.uniform(0, 9 if name in ("linear", "rbf") else 1, columns)
    else:
        X /= np.sqrt(rng.chisquare(3, (rows, 1)) / 3)
    if name == "string":
        counts = np.minimum(abs(X[:, :2]) * 5, 3000).astype(int)
        return ["ab" * first + "cd" * second + "e" for first, second in counts], y
    return abs(X) if "plugin" in name else cubic(X, X) if name == "precomputed" else X, y


def values(model, X):
    """Between the training rows and the support vectors."""
    if model.kernel == "precomputed":
        return X[:, model.support_]
    if isinstance(model.kernel, str):
        return kernel_matrix(X, model.support_vectors_, model.kernel, **model.kernel_.values())
    return model.kernel_(X, model.support_vectors_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", ["raw", "offset", "heavy-tailed"])
def test_the_gap_is_true_and_every_use_agrees(shape, name, kind, seed, tmp_path):
    X, y = draw(shape, name, kind, seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = kind(kernel=KERNELS[name], C=10.0 ** (seed - 1)).fit(X, y)
    assert bool(caught) == (model.kkt_gap_ > model.tol) == model.fit_status_
    found = scores(model, X).reshape(len(y), -1)
    if name == "linear":
        terms = abs(X) @ abs(model.coef_.T)
        assert (abs(X @ model.coef_.T + model.intercept_ - found) <= 1e-12 * (1 + terms)).all()
    gap = kkt_gap(model, X, y, None if name == "linear" else values(model, X))
    assert gap <= max(1.5 * model.kkt_gap_, model.tol)
    assert_array_equal(scores(pickle.loads(pickle.dumps(model)), X).reshape(found.shape), found)

    if isinstance(model.kernel, str):
        save_libsvm(model, path := str(tmp_path / "model"))
        serial = {0: 0} if name == "precomputed" else {}
        rows = [serial | dict(enumerate(row, 1)) for row in X[:50].tolist()]
        theirs = svmutil.svm_predict([], rows, svmutil.svm_load_model(path), "-q")[2]
        sign = -1 if kind is SVC and found.shape[1] == 1 else 1
        for exported in sign * np.array(theirs), scores(load_libsvm(path), X[:50]):
            assert_allclose(exported.reshape(50, -1), found[:50], rtol=1e-5, atol=1e-4)
    if name in ("linear", "rbf", "poly", "sigmoid", "sum") and shape != "offset":
        runtime = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
        rounded = X[:50].astype(np.float32)
        exported = runtime.run(None, {"X": rounded})[-1]
        assert_allclose(exported, scores(model, rounded), rtol=1e-4, atol=1e-4)


def dated(rows, classes):
    X, y = blobs(rows, 5, classes, shift=3)
    X[:, 4] = 1.7e9 + 3e7 * np.random.default_rng(1).random(rows)
    return X, y


@pytest.mark.parametrize("width", [2**20, 2**31 - 1])
def test_empty_columns_do_not_change_a_linear_kernel(width):
    X, y = dated(600, 4)
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, narrow.indices, narrow.indptr), shape=(600, width))
    found, expected = (scores(SVC(kernel="linear").fit(Z, y), Z) for Z in (wide, narrow))
    assert_allclose(found, expected, atol=5e-3)


def test_a_warm_start_keeps_a_linear_kernels_model():
    X, y = dated(200, 3)
    model = SVC(kernel="linear", warm_start=True).fit(X, y)
    before = scores(model, X)
    assert_allclose(scores(model.fit(X, y), X), before, atol=5e-3)


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
def test_with_many_classes_only_the_pairs_that_need_weights_keep_them(wrap):
    X, y = blobs(240, 400, 80, shift=20)
    X[y < 2, 0] += 1e7
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(wrap(X), y)
    assert len(pickle.dumps(model)) < 79 * 40 * 400 * 8 / 3
    found = model.decision_function(wrap(X))
    assert_allclose(found, X @ dense(model.coef_).T + model.intercept_, rtol=1e-7, atol=1e-6)
    for pair, classes in (0, [0, 1]), (1, [0, 2]), (-1, [78, 79]):
        rows = np.isin(y, classes)
        alone = clone(model).fit(X[rows], y[rows]).decision_function(X[rows])
        assert_allclose(found[rows, pair], -alone, atol=5e-3)
    save_libsvm(model, file := io.StringIO())
    file.seek(0)
    assert_array_equal(load_libsvm(file).predict(X), y)
