"""Standing in for scikit-learn: under its names, and with its fitted models."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, KERNEL_ESTIMATORS, blobs, cauchy, data_for, scores
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oxsvm
from oxsvm import SVC, SVCCV, SVR, Kernel, LinearSVC
from oxsvm.io import from_sklearn, load_libsvm, save_libsvm, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The best")
X, y = blobs(classes=3)


def test_patching_swaps_the_names_and_leaves_pickles_alone():
    before, theirs = dict(vars(sklearn.svm)), sklearn.svm.SVC().fit(X, y)
    stored = pickle.dumps(theirs)
    oxsvm.patch_sklearn()
    oxsvm.patch_sklearn()
    try:
        assert all(getattr(sklearn.svm, n) is getattr(oxsvm, n) for n in sklearn.svm.__all__)
        assert (
            type(pickle.loads(stored)) is type(pickle.loads(pickle.dumps(theirs))) is type(theirs)
        )
        assert type(to_sklearn(from_sklearn(theirs))) is type(theirs)
    finally:
        oxsvm.unpatch_sklearn()
    assert vars(sklearn.svm) == before


def assert_same_answers(found, expected, X):
    (assert_array_equal if is_classifier(expected) else assert_allclose)(
        found.predict(X), expected.predict(X)
    )
    assert_allclose(scores(found, X), scores(expected, X), atol=1e-9)


def convert_both_ways(kind, params, X, y):
    theirs = getattr(sklearn.svm, kind.__name__)(**params).fit(X, y)
    ours = pickle.loads(pickle.dumps(from_sklearn(theirs)))
    assert type(ours) is kind
    assert_same_answers(ours, theirs, X)
    assert_same_answers(to_sklearn(ours), theirs, X)
    ours = kind(**params).fit(X, y)
    twin = pickle.loads(pickle.dumps(to_sklearn(ours)))
    assert type(twin) is type(theirs)
    assert_same_answers(twin, ours, X)
    return ours, twin


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_array, lambda X: pd.DataFrame(X).add_prefix("x")]
)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_kernel_models_convert(kind, kernel, form, classes):
    X, y = data_for(kind(), classes=classes)
    y = np.array(list("dbca"))[y] if is_classifier(kind()) else y
    params = {"nu": 0.8} if "Nu" in kind.__name__ else {}
    ours, twin = convert_both_ways(kind, params | {"kernel": kernel, "coef0": 0.3}, form(X + 1), y)
    assert_array_equal(twin.n_support_, ours.n_support_)
    assert clone(twin).fit(form(X), y).kernel == kernel


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ESTIMATORS[-2:])
def test_linear_models_convert(kind, fit_intercept):
    data = data_for(kind())
    _, twin = convert_both_ways(kind, {"fit_intercept": fit_intercept}, *data)
    assert clone(twin).fit(*data).coef_.shape == twin.coef_.shape


@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_precomputed_and_function_kernels_convert(kind):
    X, y = data_for(kind())
    convert_both_ways(kind, {"kernel": "precomputed"}, cauchy(X, X), y)
    convert_both_ways(kind, {"kernel": cauchy}, X, y)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_model_without_support_vectors_converts(form):
    ours, _ = convert_both_ways(SVR, {"epsilon": 99}, form(X), y)
    assert not len(ours.support_)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_convert(classes):
    X, y = blobs(classes=classes)
    ours, theirs = SVC(probability=True).fit(X, y), sklearn.svm.SVC(probability=True).fit(X, y)
    # scikit-learn couples the pairs only to this accuracy.
    assert_allclose(to_sklearn(ours).predict_proba(X), ours.predict_proba(X), atol=5e-3)
    assert_allclose(from_sklearn(theirs).predict_proba(X), theirs.predict_proba(X), atol=5e-3)


def test_raw_columns_float32_and_a_kernel_object_convert():
    raw = X + np.array([1e9, 0, 0, 0])
    for model, data in [
        (SVC(kernel="linear"), raw),
        (SVC(kernel=Kernel("poly", degree=2, gamma=0.3, coef0=1)), X),
        (SVC(), X.astype(np.float32)),
    ]:
        twin, data = to_sklearn(model.fit(data, y)), data.astype(float)
        assert_allclose(scores(twin, data), scores(model, data), atol=1e-5)


def test_a_pipeline_converts_and_shares_nothing():
    theirs = make_pipeline(StandardScaler(), sklearn.svm.SVC()).fit(X, y)
    ours, expected = from_sklearn(theirs), theirs.decision_function(X)
    theirs[0].mean_ += 1
    theirs[1].support_vectors_ += 1
    assert [type(step) for step in ours] == [StandardScaler, SVC]
    assert_allclose(ours.decision_function(X), expected)
    search = SVCCV(preprocessor=StandardScaler()).fit(X, y)
    assert_allclose(to_sklearn(search).decision_function(X), search.decision_function(X))


def test_a_converted_model_goes_on_to_other_formats():
    theirs, file = sklearn.svm.SVC(kernel="linear").fit(X, y), io.StringIO()
    save_libsvm(from_sklearn(theirs), file)
    assert_same_answers(to_sklearn(load_libsvm(io.StringIO(file.getvalue()))), theirs, X)


@pytest.mark.parametrize(
    ("convert", "model", "message"),
    [
        (to_sklearn, SVC(kernel="cosine").fit(X, y), r"the kernel Kernel\('cosine'\)"),
        (to_sklearn, SVR().fit(X, X), "several outputs"),
        (to_sklearn, LinearSVC(probability=True).fit(X, y), "probability=True"),
        (to_sklearn, sklearn.svm.SVC().fit(X, y), "not sklearn's SVC"),
        (from_sklearn, make_pipeline(SVC()).fit(X, y), "not oxsvm's SVC"),
    ],
)
def test_what_the_other_side_cannot_hold_is_refused(convert, model, message):
    with pytest.raises(ValueError, match=message):
        convert(model)


def test_an_unfitted_model_is_refused():
    for convert, model in (to_sklearn, SVC()), (from_sklearn, sklearn.svm.SVC()):
        with pytest.raises(NotFittedError):
            convert(model)


def test_a_linear_model_is_not_told_to_use_a_kernel():
    with pytest.raises(ValueError, match=r"holds strings.*TfidfVectorizer"):
        LinearSVC().fit([["a"], ["b"]], [0, 1])
