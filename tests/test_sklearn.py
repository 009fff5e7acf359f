"""scikit-learn's estimator checks, and its meta-estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import ESTIMATORS, blobs, data_for, scores
from sklearn import config_context, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import oxsvm
from oxsvm import SVC, SVCCV, SVRCV, Landmarks, NuSVC

INFEASIBLE = "its classes are so unequal in weight that its nu is infeasible"
EQUIVALENCE = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def expected_failures(estimator):
    if isinstance(estimator, NuSVC):
        return dict.fromkeys(["check_class_weight_classifiers", *EQUIVALENCE], INFEASIBLE)
    return {}


CHECKED = [
    *(kind(tol=1e-10) for kind in ESTIMATORS),
    SVC(kernel="linear", tol=1e-10),
    Landmarks(n_components=10),
    oxsvm.LinearSVCCV(Cs=[1.0], cv=2, tol=1e-10),
    oxsvm.LinearSVRCV(Cs=[1.0], epsilons=[0.1], cv=2, tol=1e-10),
    SVCCV(Cs=[1.0], gammas=["scale"], cv=2, tol=1e-10),
    SVRCV(Cs=[1.0], gammas=["scale"], epsilons=[0.1], cv=2, tol=1e-10),
]


@parametrize_with_checks(CHECKED, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("check", EQUIVALENCE)
def test_weight_equivalence_at_a_feasible_nu(check):
    getattr(estimator_checks, check)("NuSVC", NuSVC(nu=0.3, tol=1e-10))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_parameters_and_defaults_are_scikit_learns(kind):
    theirs = getattr(svm, kind.__name__)().get_params()
    differing = {name for name, value in theirs.items() if kind().get_params()[name] != value}
    own = {oxsvm.LinearSVR: {"intercept_scaling"}, oxsvm.LinearSVC: set()}.get(kind, {"cache_size"})
    assert differing - {"probability"} == own


@pytest.mark.parametrize(
    "build",
    [
        lambda m: make_pipeline(StandardScaler(), m.SVC(tol=1e-8)),
        lambda m: GridSearchCV(m.SVC(tol=1e-8), {"C": [0.01, 1, 100]}, n_jobs=2),
        lambda m: CalibratedClassifierCV(m.NuSVC(tol=1e-8), ensemble=False),
        lambda m: OneVsRestClassifier(m.SVC(tol=1e-8)),
        lambda m: BaggingClassifier(
            m.SVC(tol=1e-8, gamma=0.2),
            n_estimators=4,
            bootstrap=False,
            max_features=3,
            random_state=0,
        ),
        lambda m: BaggingClassifier(m.LinearSVC(tol=1e-9), n_estimators=4, random_state=0),
        lambda m: RFE(m.SVC(kernel="linear", tol=1e-8), n_features_to_select=2),
        lambda m: RFE(m.LinearSVC(tol=1e-9), n_features_to_select=2),
    ],
)
def test_meta_estimators_give_what_they_give_with_scikit_learn(build):
    X, y = blobs(150, 5, classes=3)
    ours, theirs = build(oxsvm).fit(X, y), build(svm).fit(X, y)
    method = "decision_function" if hasattr(ours, "decision_function") else "predict_proba"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = blobs()
    found = cross_val_score(SVC(kernel="precomputed"), kernel_matrix(X, X), y)
    assert_array_equal(found, cross_val_score(SVC(gamma=1.0), X, y))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_metadata_routing_delivers_weights(kind):
    X, y = data_for(kind())
    weights = np.linspace(0.1, 3, len(y))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(kind().set_fit_request(sample_weight="importance"))
        pipeline.fit(X, y, importance=weights)
    assert_array_equal(scores(pipeline[-1], X), scores(kind().fit(X, y, weights), X))


def test_a_subclass_may_add_parameters():
    class Doubled(SVC):
        def __init__(self, half=1.0):
            super().__init__(C=2 * half)
            self.half = half

    X, y = blobs()
    assert_array_equal(scores(Doubled(2.0).fit(X, y), X), scores(SVC(C=4).fit(X, y), X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_scikit_learns_default_parameters_are_accepted(kind):
    model = kind(**getattr(svm, kind.__name__)().get_params()).fit(*blobs())
    assert not hasattr(model, "predict_proba")


def test_a_fit_keeps_a_subclasss_own_attributes():
    class Penalised(SVC):
        def __init__(self, lambda_=0.5):
            super().__init__(C=1 / lambda_)
            self.lambda_ = lambda_

        def fit(self, X, y):
            self.mean_ = X.mean(axis=0)
            return super().fit(X - self.mean_, y)

    model = Penalised(4).fit(*blobs())
    assert (model.get_params(), model.mean_.shape) == ({"lambda_": 4}, (4,))
