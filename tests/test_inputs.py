"""Input in any usual form gives the clean result. Bad input gives an error that names the cause."""

import copy
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, data_for, dense, scores
from sklearn import config_context
from sklearn.exceptions import NotFittedError

from oxsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVR


def unaligned(X):
    array = np.frombuffer(b"\0" + X.tobytes(), dtype=X.dtype, offset=1).reshape(X.shape)
    assert not array.flags.aligned
    return array


def csr(X, index=np.int32, messy=False):
    S = sp.csr_array(X)
    data, indices, indptr = S.data, S.indices, S.indptr
    if messy:
        order = np.concatenate(
            [np.tile(np.arange(b - 1, a - 1, -1), 2) for a, b in pairwise(indptr)]
        )
        data, indices, indptr = data[order] / 2, indices[order], 2 * indptr
    S = sp.csr_array((data, indices, indptr), shape=X.shape)
    S.indices, S.indptr = S.indices.astype(index), S.indptr.astype(index)
    for array in (S.data, S.indices, S.indptr):
        array.flags.writeable = False
    return S


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "int8": lambda X: X.astype(np.int8),
    "int64": lambda X: X.astype(np.int64),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "list": lambda X: X.tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "unaligned and read-only": unaligned,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X, columns=list("abcd")).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "csr": csr,
    "csr64": lambda X: csr(X, np.int64),
    "unsorted duplicates": lambda X: csr(X, messy=True),
    "csr_matrix": lambda X: sp.csr_matrix(X.astype(np.int32)),
    "csc": sp.csc_array,
    "coo": sp.coo_matrix,
    "lil": sp.lil_array,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_any_form_gives_the_clean_result_and_is_left_alone(kind, form):
    X, y = data_for(kind())
    X = (2 * X).round()
    given = FORMS[form](X)
    before = copy.deepcopy(given)
    assert_allclose(scores(kind().fit(given, y), given), scores(kind().fit(X, y), X), atol=1e-7)
    assert_array_equal(dense(given), dense(before))
    if form == "unsorted duplicates":
        assert_array_equal(given.indices, before.indices)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_memory_map_works(kind, tmp_path):
    X, y = data_for(kind())
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(scores(kind().fit(mapped, y), mapped), scores(kind().fit(X, y), X))


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_model_does_not_alias_its_input(kind, wrap):
    X, y = data_for(kind())
    given, labels = wrap(X), y.copy()
    model = kind().fit(given, labels)
    (given.data if sp.issparse(given) else given)[:], labels[:] = 0, 0
    assert_allclose(scores(model, X), scores(kind().fit(X, y), X), atol=1e-7)


@pytest.mark.parametrize(
    "labels",
    [
        ["né", "01"],
        [False, True],
        [-7, 10**12],
        [2.0, 5.0],
        np.array([100, -100], np.int8),
        np.array(["a", "b"], object),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "wrap", [np.asarray, list, pd.Series, lambda y: pd.Series(y, dtype="category")]
)
@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_labels_come_back_as_given(kind, labels, wrap):
    X, y = blobs(300)
    labels = np.asarray(labels)
    model = kind().fit(X, wrap(labels[y]))
    assert model.predict(X).tolist() == labels[kind().fit(X, y).predict(X)].tolist()


@pytest.mark.parametrize("wrap", [np.array, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_non_finite_features_are_refused(kind, value, word, wrap):
    X, y = data_for(kind())
    model, bad = kind().fit(wrap(X), y), X.copy()
    bad[3, 1] = value
    with config_context(assume_finite=True):
        for call in (lambda: kind().fit(wrap(bad), y), lambda: model.predict(wrap(bad))):
            with pytest.raises(ValueError, match=word):
                call()


X, y = blobs()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], y), "Expected 2D array"),
        ((X[:0], y[:0]), "0 sample"),
        ((X[:, :0], y), "0 feature"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, np.c_[y, y][:, None]), "1d array|dim 3"),
        ((X, None), "requires y"),
        ((X, np.where(y, np.nan, 0)), "y contains NaN"),
        ((X, y, np.ones(3)), "sample_weight has shape"),
        ((X, y, np.where(y, np.nan, 1)), "sample_weight contains NaN"),
        ((X, y, np.where(y, np.inf, 1)), "sample_weight contains infinity"),
        ((X, y, 0 * y), "zero or negative weights"),
        ((X + 1j, y), "Complex"),
        (([["a"], ["b"]], [0, 1]), "holds strings"),
    ],
)
@pytest.mark.parametrize("kind", [SVC, SVR, LinearSVC, LinearSVR])
def test_a_refused_fit_names_the_cause_and_changes_nothing(kind, arguments, message):
    model = kind().fit(X[:, :2], y)
    before = scores(model, X[:, :2])
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert_array_equal(scores(model, X[:, :2]), before)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(0 * y, "1 class"), (X[:, 0], "continuous"), (np.where(y, "a", None), "missing label")],
)
@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_bad_labels_are_refused(kind, labels, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, labels)


@pytest.mark.parametrize("bad", [np.nan, "nonsense", -2, [1]], ids=str)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_parameter_is_checked(kind, bad):
    for name in kind().get_params().keys() - ({"coef0", "n_jobs"} if bad == -2 else set()):
        with pytest.raises(ValueError, match=name) as caught:
            kind(**{name: bad}).fit(X, y)
        assert isinstance(caught.value, TypeError)


def test_other_refusals():
    with pytest.raises(ValueError, match="'C' parameter of NuSVR"):
        NuSVR(C=np.inf).fit(X, y)
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)
    with pytest.raises(TypeError, match="Sparse precomputed"):
        SVC(kernel="precomputed").fit(sp.eye(len(y)), y)
    with pytest.raises(ValueError, match="cannot use sparse input"):
        SVC().fit(X, y).predict(sp.csr_array(X))
    with pytest.raises(ValueError, match="at most 2147483647"):
        LinearSVC().fit(sp.csr_array((len(y), 2**40)), y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_prediction_checks_the_features(kind):
    with pytest.raises(NotFittedError):
        kind().predict(X)
    with pytest.raises(ValueError, match="X has 3 features"):
        kind().fit(X, y).predict(X[:, :3])
    model = kind().fit(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(pd.DataFrame(X, columns=list("abdc")))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(
    ("form", "part", "value"),
    [
        ("csr", "indices", 4),
        ("csr", "indices", -1),
        ("csr", "indptr", 10**6),
        ("csc", "indices", 10**6),
        ("coo", "col", 10**6),
    ],
)
@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_a_damaged_sparse_matrix_is_refused(kind, form, part, value):
    S = sp.csr_array(X).asformat(form)
    getattr(S, part)[2] = value
    with pytest.raises(ValueError, match=r"damaged|exceeds"):
        kind().fit(S, y)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("n_support_", lambda a: a + 10**6),
        ("n_support_", lambda a: -a),
        ("support_", lambda a: a[1:]),
        ("support_vectors_", lambda a: a[1:]),
        ("support_vectors_", lambda a: a[:, 1:]),
        ("support_vectors_", lambda a: a * np.nan),
        ("dual_coef_", lambda a: a.T),
        ("intercept_", lambda a: a[:0]),
    ],
)
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_a_damaged_model_raises(kind, name, damage):
    model = kind().fit(X, y)
    model.predict(X)
    setattr(model, name, damage(getattr(model, name)))
    with pytest.raises(ValueError, match=r"altered|NaN"):
        model.predict(X)


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), SVC(kernel="intersection"), LinearSVC()], ids=repr
)
def test_hashed_columns_cost_only_what_is_used(model):
    narrow = sp.csr_array(abs(X))
    width = 2**22 if isinstance(model, LinearSVC) else 2**31 - 1
    wide = sp.csr_array(
        (narrow.data, narrow.indices * (width // 4), narrow.indptr), shape=(len(y), width)
    )
    model.set_params(tol=1e-8, **({"gamma": 0.5} if getattr(model, "kernel", "") == "rbf" else {}))
    assert_allclose(
        scores(model.fit(wide, y), wide), scores(model.fit(narrow, y), narrow), atol=1e-6
    )


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_frame_of_sparse_booleans(kind):
    letters, y = pd.Series(list("abc") * 20), np.arange(60) % 3 % 2
    frame, plain = pd.get_dummies(letters, sparse=True), pd.get_dummies(letters).to_numpy(float)
    assert_allclose(scores(kind().fit(frame, y), frame), scores(kind().fit(plain, y), plain))


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_a_frame_of_floats_is_checked_like_any_other(kind):
    X, y = blobs(60, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    model, plain = kind().fit(frame, y), kind().fit(X, y)
    for rows in frame[:1], frame[::2], frame.astype({"a": "float32"}), frame.astype("Float64"):
        expected = plain.decision_function(rows.to_numpy(float))
        np.testing.assert_allclose(model.decision_function(rows), expected, rtol=1e-9)
    for bad, word in (frame[list("cba")], "order"), (frame[:0], "0 sample"), (frame / 0, "inf"):
        with pytest.raises(ValueError, match=word):
            model.predict(bad)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(9001, 7), (1003, 170), (131, 3001)])
@pytest.mark.parametrize("density", [1, 0.05])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_many_rows_stored_by_columns_give_the_same_bits(dtype, shape, density, offset):
    random = np.random.default_rng(0)
    X = random.normal(size=shape) * (random.random(shape) < density)
    y = np.digitize(X.sum(axis=1) + random.normal(size=len(X)), [-0.5, 0.5])
    X[:, 2] += offset
    X = X.astype(dtype)
    by_rows, by_columns = (LinearSVC(C=0.01).fit(A, y) for A in (X, np.asfortranarray(X)))
    assert_array_equal(by_columns.coef_, by_rows.coef_)
    assert_array_equal(scores(by_rows, np.asfortranarray(X)), scores(by_rows, X))
    gammas = [SVC().fit(A[:300].copy("K"), y[:300]).kernel_ for A in (X, np.asfortranarray(X))]
    assert gammas[0] == gammas[1]


def test_a_full_sparse_matrix_is_fitted_as_a_dense_one():
    X, y = blobs(3000, 60)
    assert_array_equal(LinearSVC().fit(sp.csr_array(X), y).coef_, LinearSVC().fit(X, y).coef_)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_frame_is_never_expanded_to_objects_or_zeros(sparse):
    X = np.random.default_rng(0).random((4000, 200)) < 0.01
    frame = pd.DataFrame(X).add_prefix("x").astype({"x0": float})
    frame = frame.astype(pd.SparseDtype(float, 0)) if sparse else frame
    model = LinearSVC().fit(frame, X[:, :20].any(axis=1))
    tracemalloc.start()
    found = model.decision_function(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, X @ model.coef_[0] + model.intercept_, atol=1e-12)
    assert peak < (2 if sparse else 12) * X.size


@pytest.mark.parametrize("dtype", [object, "U9", "category", "string"])
def test_repeated_names_are_sorted_as_numpy_sorts_them(dtype):
    X, y = blobs(120, 3, classes=4)
    names = np.array(["b", "", "Z", "é"])[y]
    given = names.astype(dtype) if dtype in (object, "U9") else pd.Series(names, dtype=dtype)
    model = SVC().fit(X, given)
    classes, codes = np.unique(np.asarray(given), return_inverse=True)
    assert_array_equal(model.classes_, classes, strict=True)
    assert_array_equal(model.predict(X), classes[SVC().fit(X, codes).predict(X)])
