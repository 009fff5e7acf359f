import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, dna, documents
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline

from oxsvm import SVC, Kernel, Landmarks, LinearSVC


@pytest.mark.parametrize(
    ("kernel", "X"),
    [
        ("rbf", blobs()[0]),
        ("linear", blobs()[0]),
        ("rbf", blobs(9)[0].repeat(10, 0)),
        ("chi2", documents(90)[0]),
        (Kernel("spectrum", k=2), dna(90)[0]),
    ],
    ids=["rbf", "low rank", "duplicates", "sparse", "strings"],
)
def test_features_give_the_nystroem_approximation(kernel, X):
    model = Landmarks(kernel, 30, 0)
    features = model.fit_transform(X)
    cross, square = model.kernel_(X, model.components_), model.kernel_(model.components_)
    assert features.shape == (90, 30)
    assert_allclose(
        features @ features.T, cross @ np.linalg.pinv(square, 1e-11) @ cross.T, atol=1e-6
    )
    assert_array_equal(Landmarks(kernel, 30, 0).fit_transform(X), features)


def test_with_every_row_a_linear_model_is_the_kernel_model():
    X, y = make_circles(150, noise=0.1, random_state=0)
    linear = LinearSVC(loss="hinge", intercept_scaling=np.inf)
    pipeline = make_pipeline(Landmarks(n_components=1000), linear).fit(X, y)
    assert_allclose(
        pipeline.decision_function(X), SVC(tol=1e-8).fit(X, y).decision_function(X), atol=1e-3
    )
    assert len(pipeline[0].get_feature_names_out()) == 150


@pytest.mark.parametrize("kernel", ["sigmoid", "additive_chi2", "precomputed"])
def test_other_kernels_are_refused(kernel):
    with pytest.raises(ValueError, match="positive semi-definite"):
        Landmarks(kernel).fit(np.eye(3))
