"""The kernels for fingerprints and distances, against their definitions."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from round_trips import stored_copies
from samples import KERNEL_ESTIMATORS, blobs, documents, one_hot, scores
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import cosine_similarity, laplacian_kernel

from oxsvm import SVC, SVCCV, SVRCV, Kernel, Landmarks, check_kernel


def ratio(shared, total):
    return np.where(total > 0, shared / np.where(total > 0, total, 1), 1.0)


def tanimoto(A, B):
    return ratio(A @ B.T, (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - A @ B.T)


def minmax(A, B):
    return ratio(*(pick(A[:, None], B).sum(axis=2) for pick in (np.minimum, np.maximum)))


CASES = [
    (Kernel("tanimoto"), tanimoto),
    (Kernel("minmax"), minmax),
    (Kernel("cosine"), cosine_similarity),
    (Kernel("laplacian", gamma=0.3), lambda A, B: laplacian_kernel(A, B, gamma=0.3)),
    *((Kernel("matern", nu=nu, length_scale=2), Matern(2, nu=nu)) for nu in (0.5, 1.5, 2.5)),
]
each_case = pytest.mark.parametrize(("kernel", "reference"), CASES, ids=[str(k) for k, _ in CASES])
FORMS = st.sampled_from([np.asarray, np.asfortranarray, sp.csr_array])
ENTRIES = [[0.0, 1.0], [0.0, 0.0, 0.0, 0.25, 1.0, 7.5], [0.0, -3.0, 0.125, 1.0, 2.0]]


@each_case
@given(st.data(), st.integers(1, 140), st.sampled_from(ENTRIES), st.sampled_from(ENTRIES))
def test_values(kernel, reference, data, width, left, right):
    A, B = (
        data.draw(arrays(float, (rows, width), elements=st.sampled_from(entries)))
        for rows, entries in ((5, left), (19, right))
    )
    A, B = (abs(A), abs(B)) if reference is minmax else (A, B)
    first, second = data.draw(FORMS), data.draw(FORMS)
    assert_allclose(kernel(first(A), second(B)), reference(A, B), atol=1e-12)
    assert_allclose(kernel(first(B.astype(np.float32))), reference(B, B), atol=1e-12)


@each_case
def test_nearly_equal_rows_far_from_the_origin(kernel, reference):
    X = (1e6 + np.random.default_rng(0).normal(size=(30, 200)) * 0.01) * (np.arange(200) % 20 == 0)
    for form in (np.asarray, sp.csr_array):
        assert_allclose(kernel(form(X)), reference(X, X), atol=1e-7)


@each_case
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
@pytest.mark.parametrize("X", [abs(blobs(400)[0] + 4), one_hot(400)[0], documents(400, 300)[0]])
def test_a_fit_equals_one_on_the_gram_matrix(kernel, reference, kind, X):
    y, dense = np.arange(400) % 2, X.toarray() if sp.issparse(X) else X
    gram = reference(dense, dense)
    expected = scores(kind(kernel="precomputed", tol=1e-7).fit(gram, y), gram)
    model = kind(kernel=kernel, tol=1e-7).fit(X, y)
    assert_allclose(scores(model, X), expected, atol=2e-3 * max(1, abs(expected).max()))


@each_case
@pytest.mark.parametrize("kind", [SVCCV, SVRCV])
@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_equals_one_on_the_gram_matrix_and_is_stored(kernel, reference, kind):
    X, y = abs(blobs(90)[0] + 4), np.arange(90) % 2
    gram, grid = reference(X, X), {"Cs": [0.5, 5], "tol": 1e-7}
    model, expected = kind(kernel=kernel, **grid), kind(kernel="precomputed", **grid).fit(gram, y)
    assert_allclose(model.fit(X, y).held_out_scores_, expected.held_out_scores_, atol=1e-4)
    for twin in stored_copies(model):
        assert_allclose(scores(twin, X), scores(expected, gram), atol=1e-4)


@each_case
def test_landmarks_on_every_row_give_the_gram_matrix(kernel, reference):
    X = abs(blobs(40)[0] + 4)
    features = Landmarks(kernel, 40).fit_transform(X)
    assert_allclose(features @ features.T, reference(X, X), atol=1e-6)


@each_case
def test_each_passes_the_check(kernel, reference):
    assert check_kernel(kernel, documents(60, 40)[0]) > 0


def test_laplacian_has_scikit_learns_default_and_takes_the_estimators_gamma():
    X, y = blobs()
    assert_allclose(Kernel("laplacian")(X), laplacian_kernel(X))
    assert SVC(kernel="laplacian", gamma=0.7).fit(X, y).gamma_ == 0.7


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Kernel("matern", nu=2.0), "nu"),
        (Kernel("matern", length_scale=0), "length_scale"),
        (Kernel("minmax"), "negative"),
    ],
)
def test_mistakes_are_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        kernel(blobs()[0])


@pytest.mark.parametrize("ones", [[5, 5], [100, 100], [600, 600], [5, 600], [600, 5]])
def test_fingerprints_of_any_density(ones):
    """Few ones are counted in bytes, which 256 would overflow, and many as bits."""
    rng = np.random.default_rng(0)
    A, B = (1.0 * (rng.random((150, 1024)) < count / 1024) for count in ones)
    assert_allclose(Kernel("tanimoto")(A, B), tanimoto(A, B), rtol=1e-12)
