"""Kernels on groups of columns, functions of kernels, and Gaussian-process kernels as parts."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from round_trips import stored_copies
from samples import KERNEL_ESTIMATORS, cauchy, dna, scores
from sklearn.gaussian_process.kernels import RBF, Matern, PairwiseKernel
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV

from oxsvm import SVC, SVCCV, SVR, SVRCV, Kernel, Landmarks, check_kernel

rng = np.random.default_rng(0)
SEQUENCES, y = dna(80, 24)
NUMBERS = rng.normal(size=(80, 3)) * [10, 1, 0.01] + y[:, None] * [5, 0.5, 0.005]
COLUMNS = dict(zip(["age", "dose", "trace"], NUMBERS.T, strict=True))
COLUMNS |= {"sequence": SEQUENCES, "patient": [f"patient {i}" for i in range(80)]}
FRAME = pd.DataFrame(COLUMNS)
MIXED = Kernel("spectrum", k=3).on("sequence") + 0.5 * Kernel("rbf").on(["age", "dose"])


def distances(gram):
    return gram.diagonal()[:, None] + gram.diagonal() - 2 * gram


LEAVES = st.sampled_from(
    [
        (Kernel("spectrum", k=4).on("sequence"), Kernel("spectrum", k=4)(SEQUENCES)),
        (Kernel("mismatch", k=3).on(3), Kernel("mismatch", k=3)(SEQUENCES)),
        (Kernel("rbf", gamma=0.01).on(["age", "dose"]), rbf_kernel(NUMBERS[:, :2], gamma=0.01)),
        (Kernel("linear").on("dose"), np.outer(NUMBERS[:, 1], NUMBERS[:, 1])),
        (Kernel("laplacian").on(slice(1, 3)), laplacian_kernel(NUMBERS[:, 1:])),
        (Kernel(cauchy, gamma=1.0).on([1, 2]), cauchy(NUMBERS[:, 1:], NUMBERS[:, 1:])),
        (Kernel(Matern(2.0)).on(["dose"]), Matern(2.0)(NUMBERS[:, 1:2])),
    ]
)


def combinations(parts):
    numbers = st.sampled_from([0, 0.5, 2])
    return st.one_of(
        st.builds(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts, parts),
        st.builds(lambda a, b: (a[0] * b[0], a[1] * b[1]), parts, parts),
        st.builds(lambda a, c: (c * a[0], c * a[1]), parts, numbers),
        st.builds(lambda a, c: (a[0] + c, a[1] + c), parts, numbers),
        st.builds(lambda a, n: (a[0] ** n, a[1] ** n), parts, st.integers(0, 3)),
        st.builds(lambda a, g: (a[0].rbf(g), np.exp(-g * distances(a[1]))), parts, numbers),
    )


KERNELS = st.recursive(LEAVES, combinations, max_leaves=4)


@given(KERNELS, st.sampled_from([pd.DataFrame, pl.DataFrame]))
def test_any_combination_has_its_values(case, frame):
    (kernel, gram), X = case, frame(COLUMNS)
    assert_allclose(kernel(X), gram, rtol=1e-7, atol=1e-9)
    assert_allclose(kernel(X[:30], X[30:]), gram[:30, 30:], rtol=1e-7, atol=1e-9)
    assert check_kernel(kernel, X) > 0


@given(KERNELS, st.sampled_from([SVC, SVR]))
def test_any_combination_fits_and_predicts_as_its_gram_matrix(case, kind):
    kernel, gram = case
    C = 1 / max(gram.max(), 1)
    model = kind(kernel=kernel, C=C, gamma="auto", tol=1e-8).fit(FRAME[:60], y[:60])
    expected = kind(kernel="precomputed", C=C, tol=1e-8).fit(gram[:60, :60], y[:60])
    # Without a free support vector, the intercept is any of a range.
    found = scores(model, FRAME) - model.intercept_
    assert_allclose(found, scores(expected, gram[:, :60]) - expected.intercept_, atol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", [*KERNEL_ESTIMATORS, SVCCV, SVRCV, Landmarks])
@pytest.mark.filterwarnings("ignore:The best")
def test_every_estimator_takes_a_mixed_frame_and_is_stored(kind, frame):
    X, kernel = frame(COLUMNS), (MIXED + 1) ** 2 * Kernel("cosine").on(["dose", "trace"]).rbf(0.1)
    model = kind(kernel=kernel).fit(X, y)
    method = "transform" if kind is Landmarks else "predict"
    expected = getattr(model, method)(X)
    for twin in stored_copies(model):
        assert_array_equal(getattr(twin, method)(X), expected)
    assert b"patient 1" not in pickle.dumps(model)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.ndarray.tolist, pd.DataFrame])
def test_positions_in_an_array(form):
    kernel = Kernel("rbf").on([0, 1]) + Kernel("linear").on(-1)
    model = SVC(kernel=kernel).fit(form(NUMBERS), y)
    gram = rbf_kernel(NUMBERS[:, :2], gamma=1 / (2 * NUMBERS[:, :2].var()))
    assert_allclose(model.kernel_(form(NUMBERS)), gram + np.outer(*[NUMBERS[:, 2]] * 2), atol=1e-12)


@pytest.mark.parametrize(
    "dtype",
    [
        "str",
        "category",
        "string",
        pd.CategoricalDtype(ordered=True),
        pd.CategoricalDtype(SEQUENCES),
    ],
)
def test_a_stored_frame_comes_back_whole(dtype):
    X = FRAME.astype({"sequence": dtype, "dose": "Float32"}).set_index(["patient", "trace"])
    model = SVC(kernel=MIXED).fit(X, y)
    for twin in stored_copies(model):
        pd.testing.assert_frame_equal(twin.support_vectors_, model.support_vectors_)


def test_rows_of_strings_and_numbers():
    rows = FRAME.to_numpy().tolist()
    kernel = Kernel("spectrum", k=3).on(3) + 0.5 * Kernel("rbf").on([0, 1])
    expected = scores(SVC(kernel=MIXED).fit(FRAME, y), FRAME)
    assert_allclose(scores(SVC(kernel=kernel).fit(rows, y), rows), expected, atol=1e-9)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_vectors_or_tokens(frame):
    X = frame({"vector": NUMBERS.tolist(), "words": [list(s) for s in SEQUENCES]})
    kernel = Kernel("cosine").on("vector") + Kernel("spectrum").on("words")
    assert_allclose(kernel(X), Kernel("cosine")(NUMBERS) + Kernel("spectrum")(SEQUENCES))


def test_a_linear_kernel_on_some_columns_uses_only_those():
    model = SVC(kernel=Kernel("linear").on([1]), tol=1e-8).fit(NUMBERS, y)
    expected = SVC(kernel="linear", tol=1e-8).fit(NUMBERS[:, [1]], y)
    assert_allclose(scores(model, NUMBERS), scores(expected, NUMBERS[:, [1]]), atol=1e-5)
    assert not hasattr(model, "coef_")


def test_a_model_without_support_vectors():
    assert_allclose(SVR(kernel=MIXED, epsilon=9).fit(FRAME, y).predict(FRAME), 0.5)


@pytest.mark.filterwarnings("ignore:The best")
def test_each_part_has_its_own_gamma_in_a_fit_and_a_search():
    kernel = Kernel("rbf").on("age") + Kernel("rbf").on("trace")
    scales = 1 / NUMBERS[:, [0, 2]].var(axis=0)
    gammas = [leaf.params["gamma"] for leaf in SVC(kernel=kernel).fit(FRAME, y).kernel_.leaves()]
    assert_allclose(gammas, scales)
    search = SVCCV(kernel=kernel).fit(FRAME, y)
    best = search.best_estimator_.kernel_
    assert SVC(kernel=kernel).set_params(**search.best_params_).fit(FRAME, y).kernel_ == best
    assert_allclose(best.k2.params["gamma"] / best.k1.params["gamma"], scales[1] / scales[0])


@pytest.mark.filterwarnings("ignore:The best")
def test_weights_and_the_parts_parameters_are_searched():
    kernel = Kernel("spectrum").on("sequence") + 1.0 * Kernel(Matern()).on(["dose"])
    grid = {"k1__k": [1, 4], "k2__length_scale": [0.01, 3.0], "k2__scale": [0, 2.0]}
    theirs = GridSearchCV(SVC(kernel=kernel), {f"kernel__{k}": v for k, v in grid.items()}, cv=3)
    ours = SVCCV(kernel=kernel, Cs=[1.0], kernel_grid=grid, cv=3).fit(FRAME, y)
    expected = theirs.fit(FRAME, y).cv_results_["mean_test_score"]
    assert_allclose(ours.cv_results_["mean_test_score"], expected, atol=0.013)
    assert len(set(expected.round(3))) > 3
    assert kernel.k2.kernel.name.length_scale == 1


def test_a_gaussian_process_kernel_on_either_side():
    X, ours, theirs = NUMBERS, Kernel("cosine"), PairwiseKernel(0.2, metric="rbf") + RBF(3.0)
    assert_allclose((ours + theirs)(X), ours(X) + theirs(X))
    assert_allclose(SVC(kernel=theirs * ours).fit(X, y).kernel_(X), ours(X) * theirs(X))
    assert_allclose(Kernel(theirs)(sp.csr_array(X)), theirs(X))
    alone = Kernel(PairwiseKernel(0.2, metric="rbf"))
    assert_allclose(SVC(kernel=alone).fit(X, y).kernel_(X), rbf_kernel(X, gamma=0.2))


@pytest.mark.parametrize(
    ("build", "X", "message"),
    [
        (lambda: Kernel("rbf").on(["age", "size"]), FRAME, "no column 'size' among"),
        (lambda: MIXED, FRAME.assign(age=pd.Timestamp(0)), "Dates and durations"),
        (lambda: Kernel("rbf").on(["age", "sequence"]), FRAME, "holds strings"),
        (lambda: MIXED, FRAME.assign(dose=np.nan), "'dose'.*NaN"),
        (lambda: MIXED, FRAME.assign(sequence=None), "'sequence'.*missing value"),
        (lambda: MIXED, SEQUENCES, "a frame or a 2-D array"),
        (lambda: MIXED, NUMBERS, "'sequence'.*cannot take"),
        (lambda: Kernel("rbf").on(7), NUMBERS, r"on\(7\) cannot take"),
        (lambda: Kernel("rbf").on([]), NUMBERS, "names or positions"),
        (lambda: Kernel("rbf").on(["age", 1]), FRAME, "names or positions"),
        (lambda: MIXED.on([0]), FRAME, "already has its columns"),
    ],
)
def test_mistakes_are_named(build, X, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=build()).fit(X, y)


def test_columns_are_checked_at_predict():
    model = SVC(kernel=MIXED).fit(FRAME, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(FRAME.rename(columns={"age": "years"}))


def test_a_grid_may_not_change_what_gamma_means():
    with pytest.raises(ValueError, match="Run a search for each"):
        SVCCV(kernel="linear", kernel_grid={"name": ["linear", "rbf"]}).fit(NUMBERS, y)
