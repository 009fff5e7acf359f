import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, blobs, curve, data_for, dna
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oxsvm import SVC, SVCCV, SVR, SVRCV, NuSVR, explain, plot

pytestmark = pytest.mark.filterwarnings("ignore:The best")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax, label):
    return next(artist for artist in ax.collections if artist.get_label() == label)


def test_a_pipeline_is_drawn_in_the_original_coordinates():
    X, y = blobs(columns=2)
    X = X * [100, 0.1] + 500
    model = make_pipeline(StandardScaler(), SVC(tol=1e-6)).fit(X, y)
    ax, svc = plot.margins(model, X, y), model[-1]
    bounded = np.zeros(len(y), dtype=bool)
    bounded[svc.support_] = abs(svc.dual_coef_[0]) == svc.C
    assert_array_equal(drawn(ax, "violates the margin").get_offsets(), X[bounded])
    assert_array_equal(
        drawn(ax, "support vector").get_offsets(),
        X[np.setdiff1d(svc.support_, np.flatnonzero(bounded))],
    )
    contours = next(artist for artist in ax.collections if hasattr(artist, "levels"))
    for level, path in zip([-1, 0, 1], contours.get_paths(), strict=True):
        assert_allclose(model.decision_function(path.vertices), level, atol=1e-2)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_free_support_vectors_lie_on_the_tube(kind):
    X, y = curve(columns=1)
    model = kind(tol=1e-6).fit(X, y)
    ax = plot.margins(model, X, y)
    edge, points = (
        drawn(ax, "tube").get_paths()[0].vertices,
        drawn(ax, "support vector").get_offsets(),
    )
    widths = [abs(part[:, 1] - model.predict(np.array(part[:, :1]))) for part in (edge, points)]
    assert_allclose(np.concatenate(widths), widths[0][0], atol=3e-3)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_named_features_of_a_frame(kind):
    X, y = data_for(kind())
    frame = pd.DataFrame(X, columns=["a", "cost in $", "c", "d"])
    _, ax = plt.subplots()
    assert plot.margins(kind().fit(frame, y), frame, y, ax, features=["d", "cost in $"]) is ax
    marked = drawn(ax, "violates the margin").get_offsets()
    assert len(marked) > 0
    assert np.isin(marked[:, 0], X[:, 3]).all()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d", r"cost in \$")


@pytest.mark.parametrize(
    ("features", "message"), [(None, "Name 2"), ([0, 0], "different"), ([0, 9], "no feature 9")]
)
def test_features_must_be_named(features, message):
    with pytest.raises(ValueError, match=message):
        plot.margins(SVC().fit(*blobs()), *blobs(), features=features)


@pytest.mark.parametrize(
    "search",
    [
        SVCCV(Cs=[9, 1, 0.01], gammas=[0.1, 9]),
        SVRCV(Cs=[9, 1, 0.01], gammas=[0.1, 9]),
        GridSearchCV(SVC(), {"C": [9, 1, 0.01], "gamma": [0.1, 9]}),
    ],
)
def test_the_best_cell_is_marked(search):
    ax = plot.search(search.fit(*blobs()))
    scores, (x, y) = ax.images[0].get_array(), ax.patches[0].get_center()
    assert scores.shape == (2, 3)
    assert scores[int(y), int(x)] == search.best_score_
    assert float(ax.get_xticklabels()[int(x)].get_text()) == search.best_params_["C"]
    assert sorted(text.get_text() for text in ax.texts) == sorted(f"{s:#.3g}" for s in scores.flat)


def test_a_slice_says_so_and_marks_lie_under_a_crowd():
    X, y = blobs(3000, shift=0.5)
    ax = plot.margins(SVC().fit(X, y), X, y, features=[0, 1])
    assert "slice" in ax.get_title()
    marks = drawn(ax, "violates the margin")
    assert marks.get_zorder() < drawn(ax, "1").get_zorder()
    assert marks.get_alpha() < 0.3


@pytest.mark.parametrize("ensemble", [True, False])
def test_a_calibrated_model_has_its_own_boundary(ensemble):
    X, y = blobs(columns=2)
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), ensemble=ensemble)
    ax = plot.margins(model.fit(X, y), X, y)
    boundary = next(artist for artist in ax.collections if hasattr(artist, "levels"))
    assert_allclose(model.predict_proba(boundary.get_paths()[0].vertices), 0.5, atol=1e-2)
    assert ("support vector" in ax.get_legend_handles_labels()[1]) != ensemble


def test_a_tube_is_drawn_in_the_targets_units():
    X, y = curve(columns=1)
    model = TransformedTargetRegressor(SVR(tol=1e-6), func=np.log, inverse_func=np.exp)
    ax = plot.margins(model.fit(X, np.exp(y)), X, np.exp(y))
    for part in (
        drawn(ax, "tube").get_paths()[0].vertices,
        drawn(ax, "support vector").get_offsets(),
    ):
        ratios = np.array(part[:, 1]) / model.predict(np.array(part[:, :1]))
        assert_allclose(abs(np.log(ratios)), 0.1, atol=3e-3)


@pytest.mark.parametrize("refit", ["f1", False])
def test_a_search_with_several_metrics(refit):
    grid = {"C": [0.01, 1], "gamma": [0.1, 9]}
    search = GridSearchCV(SVC(), grid, scoring=["roc_auc", "f1"], refit=refit).fit(*blobs())
    for asked, shown in (None, refit or "roc_auc"), ("f1", "f1"):
        scores = plot.search(search, metric=asked).images[0].get_array()
        assert_array_equal(scores.T.ravel(), search.cv_results_[f"mean_test_{shown}"])


def test_a_random_search_is_drawn_as_points():
    space = {name: loguniform(0.01, 100) for name in ("C", "gamma", "coef0")}
    search = RandomizedSearchCV(SVC(), space, n_iter=30, cv=2, random_state=0).fit(*blobs())
    best, points = plot.search(search).collections
    assert_array_equal(points.get_array(), search.cv_results_["mean_test_score"])
    assert_array_equal(best.get_offsets()[0], [search.best_params_[n] for n in ("C", "gamma")])


def test_shapley_values_are_drawn_by_size():
    X, y = blobs(classes=3)
    model = SVC().fit(X, y)
    one, many = (explain.shapley(model, rows, X[:9]) for rows in (X[:1], X))
    widths = [bar.get_width() for bar in plot.shapley(one, top=3, score=1).patches]
    assert widths == sorted(one.values[0, :, 1], key=abs)[1:]
    across = plot.shapley(many, score=2).collections[0].get_offsets()[:, 0]
    assert_array_equal(np.sort(across), np.sort(many.values[:, :, 2].ravel()))
    with pytest.raises(ValueError, match="one of the 3 scores"):
        plot.shapley(many)


def test_positions_are_drawn_under_their_symbols():
    strings, y = dna()
    [values] = explain.positions(SVC(kernel="spectrum").fit(strings, y), strings[:1])
    ax = plot.positions(values, strings[0])
    assert_array_equal(sum(patch.get_data().values for patch in ax.patches), values)
    assert "".join(label.get_text() for label in ax.child_axes[0].get_xticklabels()) == strings[0]


def test_a_kernel_of_histograms_is_drawn_from_zero():
    X, y = blobs(columns=2)
    X = X.clip(min=0)
    assert plot.margins(SVC(kernel="chi2").fit(X, y), X, y).get_xlim()[0] > -0.1
