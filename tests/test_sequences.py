"""Sequences of tokens, LS-GKM's kernel types, and the tables that large genomic fits use."""

import logging
from itertools import combinations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from round_trips import stored_copies
from samples import dna, scores
from sklearn.model_selection import KFold
from sklearn.preprocessing import FunctionTransformer

from oxsvm import SVC, SVCCV, SVR, Kernel, Landmarks

STRING_KERNELS = ["spectrum", "mismatch", "gapped_kmer", "subsequence", "weighted_degree"]
STRINGS, y = dna(40, 24)
# The last rows have a symbol that training does not see.
STRINGS[30:] = [s[:3] + "XY" + s[5:] for s in STRINGS[30:]]
WORDS = [[f"word {symbol}" for symbol in string] for string in STRINGS]
NUMBERS = np.array([[10**12 * ord(symbol) for symbol in string] for string in STRINGS])


@pytest.mark.parametrize("name", STRING_KERNELS)
@pytest.mark.parametrize(
    "X", [WORDS, NUMBERS, NUMBERS.tolist(), list(NUMBERS), pd.Series(WORDS), pl.Series(WORDS)]
)
def test_tokens_count_as_symbols(name, X):
    expected = SVC(kernel=Kernel(name, alphabet="symbols")).fit(STRINGS[:30], y[:30])
    model = SVC(kernel=name).fit(X[:30], y[:30])
    assert_allclose(scores(model, X), scores(expected, STRINGS), atol=1e-9)


@pytest.mark.parametrize("kind", [SVC, SVCCV, Landmarks])
@pytest.mark.filterwarnings("ignore:The best")
def test_token_models_are_stored(kind):
    model, method = kind(kernel="spectrum").fit(WORDS, y), "transform" * (kind is Landmarks)
    for twin in stored_copies(model):
        assert_array_equal(*(getattr(own, method or "predict")(WORDS) for own in (model, twin)))


def test_ragged_and_one_word_sentences():
    sentences = [["good"], ["bad", "film"], [], ["good", "film"]]
    model = SVC(kernel=Kernel("spectrum", k=1), C=10).fit(sentences, [1, 0, 0, 1])
    assert_array_equal(model.predict([["good"], ["bad"]]), [1, 0])
    with pytest.raises(ValueError, match=r"lists of tokens.*'good film'"):
        model.predict(["good film"])
    with pytest.raises(ValueError, match="lists of tokens, but the kernel's are strings"):
        SVC(kernel="spectrum").fit(STRINGS, y).predict(WORDS)
    with pytest.raises(ValueError, match="reads DNA from strings"):
        Kernel("gapped_kmer", reverse_complement=True)(WORDS)


@pytest.mark.parametrize("kernel_type", [1, 2, 3])
def test_estimated_counts_follow_from_least_squares(kernel_type):
    length, k, strings = 4, 2, dna(8, 20)[0]
    lmers = np.array(list(product("ACGT", repeat=length)))
    gapped = [
        (lmers[:, places] == letters).all(axis=1)
        for places in map(list, combinations(range(length), k))
        for letters in product("ACGT", repeat=k)
    ]
    estimator = np.linalg.pinv(np.array(gapped, float), 1e-9) @ gapped
    if kernel_type > 1:
        distances = (lmers[:, None] != lmers).sum(axis=2)
        estimator *= distances < distances[estimator < 1e-12].min()
    names = ["".join(lmer) for lmer in lmers]
    counts = [[sum(s.startswith(n, i) for i in range(len(s))) for n in names] for s in strings]
    features = counts @ estimator
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    gram = features @ features.T
    kernel = Kernel("gapped_kmer", length=length, k=k, kernel_type=kernel_type, rbf_gamma=2.0)
    assert_allclose(kernel(strings), np.exp(2 * (gram - 1)) if kernel_type == 3 else gram)


def masked(strings):
    return [s[: i % 30] + "N" * (1 + i % 3) + s[i % 30 + 3 :] for i, s in enumerate(strings)]


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gapped_kmer", length=7, k=5, reverse_complement=True),
        Kernel("gapped_kmer", length=7, k=4, kernel_type=2),
        Kernel("mismatch", k=6),
    ],
    ids=str,
)
@pytest.mark.parametrize("every", [50, 900], ids=["many with N", "few with N"])
def test_a_large_fit_goes_through_tables_to_the_same_optimum(every, kind, kernel, caplog):
    strings, labels = dna(2500, 60)
    strings[::every], labels = masked(strings[::every]), labels ^ (np.arange(2500) % 7 == 0)
    with caplog.at_level(logging.DEBUG, "oxsvm"):
        model = kind(kernel=kernel, tol=1e-5).fit(strings, labels)
    assert "Expanded" in caplog.text
    gram = kernel(strings)
    expected = scores(kind(kernel="precomputed", tol=1e-5).fit(gram, labels), gram)
    assert_allclose(scores(model, strings), expected, atol=2e-4)


@pytest.mark.parametrize(
    "build", [lambda k: k, lambda k: 0.5 * k, lambda k: k + 2 * Kernel("spectrum") + 1]
)
@pytest.mark.parametrize("name", ["gapped_kmer", "mismatch"])
def test_unknown_bases_scales_and_sums_predict_as_the_support_vectors_do(build, name):
    strings, labels = dna(600, 60)
    strings[::3] = masked(strings[::3])
    base = Kernel(name, k=5, **({"length": 8} if name == "gapped_kmer" else {}))
    model, queries = SVC(kernel=build(base)).fit(strings, labels), masked(dna(90, 60, seed=1)[0])
    expected = model.kernel_(queries, model.support_vectors_) @ model.dual_coef_[0]
    assert_allclose(scores(model, queries), expected + model.intercept_, atol=1e-9)


def test_a_fold_of_one_word_sentences_stays_tokens():
    texts = ["good film", "bad film", "good plot", "bad plot", "good", "bad"]
    split = FunctionTransformer(lambda texts: [text.split() for text in texts])
    search = SVCCV(kernel=Kernel("spectrum", k=1), preprocessor=split, Cs=[1], cv=KFold(3))
    assert search.fit(texts, [1, 0] * 3).best_score_ == 1


@pytest.mark.parametrize("strings", [["TNTT", "NNTN"], ["AaAA", "aaAa"]])
def test_two_letters_are_not_taken_for_dna(strings):
    assert SVC(kernel="spectrum").fit(strings, [0, 1]).kernel_.params["alphabet"] == "symbols"


def test_tokens_of_another_type_are_refused():
    with pytest.raises(ValueError, match="same type"):
        SVC(kernel="spectrum").fit(NUMBERS, y).predict(NUMBERS.astype(str))


def test_the_best_parameters_reach_a_kernel_that_was_given_by_name():
    search = SVCCV(kernel="spectrum", Cs=[1], kernel_grid={"k": [1, 5]}).fit(STRINGS, y)
    model = SVC(kernel="spectrum").set_params(**search.best_params_).fit(STRINGS, y)
    assert model.kernel_ == search.best_estimator_.kernel_


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("gapped_kmer", length=11, k=7, max_mismatch=3, reverse_complement=True),
        Kernel("gapped_kmer", length=11, k=7, max_mismatch=3, kernel_type=2),
        Kernel("mismatch", k=12, m=1),
    ],
    ids=repr,
)
def test_a_block_of_dna_has_the_bits_of_its_rows_alone(kernel):
    """A block is searched for near windows, and a row is compared with every window."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("ACGTN"), (150, 120), p=[0.3, 0.2, 0.2, 0.299, 0.001])
    letters[::2, 20:40] = letters[0, 20:40]
    X = ["".join(row[: rng.integers(5, 400)]) for row in letters]
    assert 5 < sum("N" in string for string in X) < 50
    assert_array_equal(kernel(X, X), np.vstack([kernel([string], X) for string in X]))
