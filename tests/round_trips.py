"""Copies of a model, by way of each stored format."""

import pickle

import skops.io


def by_pickle(model):
    return pickle.loads(pickle.dumps(model))


def by_skops(model, containers=("scipy.sparse.",)):
    data = skops.io.dumps(model)
    unknown = skops.io.get_untrusted_types(data=data)
    assert all(name.startswith(("oxsvm.", *containers)) for name in unknown), unknown
    return skops.io.loads(data, trusted=unknown)


def stored_copies(model):
    return by_pickle(model), by_skops(model, containers=("scipy.sparse.", "polars."))
