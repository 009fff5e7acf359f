"""Pickles and skops files."""

import pickle

import joblib
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from round_trips import by_pickle, by_skops
from samples import blobs
from stored_models import (
    FOLDER,
    fitted_models,
    models_since_format_2,
    models_with_functions,
    outputs,
)

import oxsvm
from oxsvm import SVC, LinearSVC, _storage
from oxsvm._kernels import registry


@pytest.mark.parametrize("round_trip", [by_pickle, by_skops])
def test_a_round_trip_keeps_every_bit(round_trip):
    for model, samples in (*fitted_models(), *models_since_format_2()):
        expected = outputs(model, samples)
        for name, found in outputs(round_trip(model), samples).items():
            assert_array_equal(found, expected[name])


def from_skops(path):
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


LOADERS = {
    "pickle": lambda path: pickle.loads(path.read_bytes()),
    "joblib": joblib.load,
    "skops": from_skops,
}


@pytest.mark.parametrize("suffix", LOADERS)
@pytest.mark.parametrize("version", range(1, _storage.FORMAT_VERSION + 1))
def test_every_released_format_still_loads(version, suffix, monkeypatch):
    monkeypatch.setattr(registry, "_received", {})
    for model, samples, expected in LOADERS[suffix](FOLDER / f"format_{version}.{suffix}"):
        found = outputs(model, samples)
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            (assert_allclose if values.dtype.kind == "f" else assert_array_equal)(
                found[name], values
            )


def test_a_stored_model_names_public_paths_only(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    every = *fitted_models(), *models_since_format_2(), *models_with_functions()
    models = [model for model, _ in every]
    names = skops.io.get_untrusted_types(data=skops.io.dumps(models))
    assert {name for name in names if "oxsvm" in name} <= {f"oxsvm.{n}" for n in oxsvm.__all__}
    assert b"oxsvm." not in pickle.dumps(models)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_a_pickle_holds_no_cache_and_no_training_set(kind):
    X, y = blobs(5000, 10, shift=4)
    model = kind().fit(X, y)
    before = pickle.dumps(model)
    model.predict(X)
    assert pickle.dumps(model) == before
    assert len(before) < X.nbytes / 10


def test_a_future_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "FORMAT_VERSION", 999)
        data = pickle.dumps(SVC().fit(*blobs()))
    with pytest.raises(ValueError, match=r"format version 999.*Upgrade oxsvm"):
        pickle.loads(data)
