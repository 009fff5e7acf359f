import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, blobs, curve, data_for
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oxsvm import SVC, SVCCV, SVR, SVRCV, NuSVR, plot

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
