"""Each bundled kernel against a brute-force reading of its definition."""

from collections import Counter
from itertools import combinations, pairwise, product
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from samples import KERNEL_ESTIMATORS, dna, documents, scores
from sklearn.metrics.pairwise import additive_chi2_kernel, chi2_kernel

from oxsvm import SVC, Kernel, check_kernel

STRING_KERNELS = ["spectrum", "mismatch", "gapped_kmer", "subsequence", "weighted_degree"]
HISTOGRAM_KERNELS = ["chi2", "additive_chi2", "intersection"]


def windows(string, k):
    return [string[i : i + k] for i in range(len(string) - k + 1)]


def distance(a, b):
    return sum(x != y for x, y in zip(a, b, strict=True))


def dot(a, b):
    return sum(weight * b[key] for key, weight in a.items())


def spectrum(x, y, k):
    return dot(Counter(windows(x, k)), Counter(windows(y, k)))


def mismatch(x, y, k, m, alphabet_size):
    kmers = list(product("ACGTN"[:alphabet_size], repeat=k))
    counts = [
        [sum(distance(w, kmer) <= m for w in windows(s, k)) for kmer in kmers] for s in (x, y)
    ]
    return np.dot(*counts)


def gapped_kmer(x, y, length, k, max_mismatch, reverse_complement):
    others = windows(y, length)
    if reverse_complement:
        x, y = x.upper(), y.upper()
        others = windows(y, length) + windows(
            y[::-1].translate(str.maketrans("ACGT", "TGCA")), length
        )
    distances = (distance(a, b) for a in windows(x, length) for b in others)
    return sum(comb(length - j, k) for j in distances if max_mismatch is None or j <= max_mismatch)


def subsequence(x, y, k, decay, min_k):
    def features(string):
        weights = Counter()
        for size in range(min_k or k, k + 1):
            for places in combinations(range(len(string)), size):
                weights["".join(string[i] for i in places)] += decay ** (places[-1] - places[0] + 1)
        return weights

    return dot(features(x), features(y))


def weighted_degree(x, y, degree):
    return sum(
        2 * (degree - d + 1) / (degree * (degree + 1)) * (a == b)
        for d in range(1, degree + 1)
        for a, b in zip(windows(x, d), windows(y, d), strict=False)
    )


def compare(reference, A, B, normalize, alphabet="symbols", **params):
    def value(a, b):
        return reference(*((read(a, "?"), read(b, "!")) if alphabet == "dna" else (a, b)), **params)

    expected = np.array([[value(a, b) for b in B] for a in A], dtype=float)
    if normalize:
        norms = [np.sqrt([value(s, s) or np.inf for s in side]) for side in (A, B)]
        expected /= np.outer(*norms)
    kernel = Kernel(reference.__name__, normalize=normalize, alphabet=alphabet, **params)
    assert_allclose(kernel(A, B), expected, rtol=1e-11)


def read(string, unknown):
    """As DNA. The two sides of a comparison get different `unknown` symbols."""
    return "".join(x if x in "ACGT" else unknown for x in string.upper().replace("U", "T"))


def strings(alphabet, longest=14):
    return st.lists(st.text(alphabet, max_size=longest), min_size=1, max_size=5)


ANY_SCRIPT = st.sampled_from(["ab", "ACGT", "aéÿ\0", "я語𝄞b"]).flatmap(
    lambda a: st.tuples(strings(a + "?"), strings(a))
)
DNA = strings("ACGTNacgt")


@pytest.mark.parametrize(
    ("reference", "params"),
    [
        (spectrum, {"k": 2}),
        (mismatch, {"k": 4, "m": 1, "alphabet_size": 4}),
        (mismatch, {"k": 3, "m": 2, "alphabet_size": 4}),
        (gapped_kmer, {"length": 4, "k": 2, "max_mismatch": None, "reverse_complement": True}),
        (subsequence, {"k": 2, "decay": 0.7, "min_k": 1}),
        (weighted_degree, {"degree": 3}),
    ],
)
@given(strings("ACGTacguNnR-", 9), strings("ACGTacguNnR-", 9), st.booleans())
def test_dna_ignores_case_and_an_unknown_base_matches_nothing(reference, params, A, B, normalize):
    compare(reference, A, B, normalize, "dna", **params)


@pytest.mark.parametrize("name", STRING_KERNELS)
def test_masked_dna_trains_and_predicts_as_its_gram_matrix(name):
    sequences, y = dna(400, 60)
    runs = [i % 7 * (i % 3 == 0) for i in range(400)]
    masked = [s[:30] + "N" * run + s[30:].lower() for run, s in zip(runs, sequences, strict=True)]
    model = SVC(kernel=name).fit(masked, y)
    assert model.kernel_.params["alphabet"] == "dna"
    check_kernel(model.kernel_, masked)
    expected = model.kernel_(masked, model.support_vectors_) @ model.dual_coef_[0]
    assert_allclose(model.decision_function(masked), expected + model.intercept_, atol=1e-9)


@pytest.mark.parametrize(
    ("texts", "alphabet", "size"),
    [
        (["acgtn", "GGUNNNNNNNN"], "dna", 4),
        (["ACGT" * 5 + "R", "AC--------GT"], "dna", 4),
        ([b"GATTACA", b"gattaca"], "dna", 4),
        (["MKTAYIAKQR", "GCAGCTTAGC"], "symbols", 10),
        (["a" * 20 + "b", "a" * 21], "symbols", 2),
        (["", ""], "symbols", 2),
    ],
)
def test_the_alphabet_is_resolved_once_from_the_training_strings(texts, alphabet, size):
    model = SVC(kernel="mismatch").fit([*texts, texts[0][:0] + texts[1]], [0, 1, 1], [1, 1, 0])
    assert model.kernel_.params == {"alphabet": alphabet, "alphabet_size": size}


@given(ANY_SCRIPT, st.booleans(), st.integers(1, 4))
def test_spectrum(sets, normalize, k):
    compare(spectrum, *sets, normalize, k=k)


@given(st.data(), st.booleans(), st.integers(1, 3), st.integers(2, 5))
def test_mismatch(data, normalize, k, size):
    A, B = (data.draw(strings("ACGTN"[:size], 8)) for _ in range(2))
    compare(mismatch, A, B, normalize, k=k, m=data.draw(st.integers(0, k)), alphabet_size=size)


@given(st.data(), st.booleans(), st.integers(1, 7), st.booleans())
def test_gapped_kmer(data, normalize, length, strands):
    sets = data.draw(st.tuples(DNA, DNA) if strands else ANY_SCRIPT)
    k, most = data.draw(st.integers(1, length)), data.draw(st.none() | st.integers(0, length))
    compare(
        gapped_kmer,
        *sets,
        normalize,
        length=length,
        k=k,
        max_mismatch=most,
        reverse_complement=strands,
    )


@given(st.data(), ANY_SCRIPT, st.booleans(), st.integers(1, 4), st.floats(0.05, 1))
def test_subsequence(data, sets, normalize, k, decay):
    compare(
        subsequence,
        *sets,
        normalize,
        k=k,
        decay=decay,
        min_k=data.draw(st.none() | st.integers(1, k)),
    )


@given(ANY_SCRIPT, st.booleans(), st.integers(1, 9))
def test_weighted_degree(sets, normalize, degree):
    compare(weighted_degree, *sets, normalize, degree=degree)


def test_long_strings_and_many_of_them():
    many = [string[: 5 + i % 9] for i, string in enumerate(dna(150)[0])]
    long = ["A" * 600, dna(1, 530)[0][0]]
    for A, B in ((many[:5], many), (long, long)):
        compare(
            gapped_kmer, A, B, False, length=4, k=2, max_mismatch=None, reverse_complement=False
        )
        compare(weighted_degree, A, B, True, degree=5)
        compare(spectrum, A, B, True, k=2)
    compare(subsequence, many[:3], many, True, k=3, decay=0.5, min_k=None)


@pytest.mark.parametrize("strands", [False, True])
def test_short_windows_of_long_strings_are_counted_exactly(strands):
    A, B = [*dna(30, 200)[0], "", "ACN" * 30], [*dna(2, 150, seed=1)[0], "AC"]
    params = {"length": 4, "k": 2, "max_mismatch": None, "reverse_complement": strands}
    expected = [[gapped_kmer(a, b, **params) for b in B] for a in A]
    assert_array_equal(Kernel("gapped_kmer", normalize=False, **params)(A, B), expected)


@given(st.data(), st.integers(1, 40), st.sampled_from([np.array, sp.csr_array]))
def test_histograms(data, bins, wrap):
    values = st.just(0.0) | st.floats(1e-6, 50)
    A, B = (
        data.draw(arrays(float, (data.draw(st.integers(1, 40)), bins), elements=values))
        for _ in "AB"
    )
    assert_allclose(
        Kernel("additive_chi2")(wrap(A), wrap(B)), additive_chi2_kernel(A, B), atol=1e-10
    )
    assert_allclose(
        Kernel("chi2", gamma=0.03)(wrap(A), B), chi2_kernel(A, B, gamma=0.03), atol=1e-12
    )
    assert_allclose(Kernel("intersection")(A, wrap(B)), np.minimum(A[:, None], B).sum(axis=2))
    assert_array_equal(Kernel("chi2")(A).diagonal(), 1)


def test_chi2_scales_gamma_by_the_distance_to_the_mean_row():
    X, y = documents(60, 100)
    weights = np.arange(60) % 3
    rows = X.toarray().repeat(weights, axis=0)
    expected = -1 / additive_chi2_kernel(rows, rows.mean(axis=0, keepdims=True)).mean()
    assert SVC(kernel="chi2").fit(X, y, weights).gamma_ == pytest.approx(expected)


@pytest.mark.parametrize("rows", [60, 600])
@pytest.mark.parametrize("name", STRING_KERNELS + HISTOGRAM_KERNELS)
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_a_fit_equals_one_on_the_gram_matrix(kind, name, rows):
    make = dna if name in STRING_KERNELS else documents
    (X, y), (new, _) = make(rows), make(20, seed=1)
    model = kind(kernel=name, tol=2e-5).fit(X, y)
    expected = kind(kernel="precomputed", tol=1e-8).fit(model.kernel_(X), y)
    assert_allclose(scores(model, new), scores(expected, model.kernel_(new, X)), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("alphabet", "kernel"),
    [
        ("ACGT", Kernel("gapped_kmer", length=10, k=6, reverse_complement=True)),
        ("ACG", Kernel("gapped_kmer", length=5, k=2, reverse_complement=True, normalize=False)),
        ("ACGT", Kernel("gapped_kmer", length=10, k=6, max_mismatch=2)),
        ("ACDEFGHIKLMNPQRSTVWY", Kernel("mismatch", k=3, m=1, alphabet_size=20)),
        ("AB", Kernel("mismatch", k=1, m=0)),
        ("A", Kernel("mismatch", k=4, m=1, normalize=False)),
    ],
)
def test_a_table_of_windows_scores_as_the_support_vectors_do(alphabet, kernel, classes):
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list(alphabet), size)) for size in rng.integers(0, 150, 760)]
    # Rare symbols have no place in the table, in support vectors or in new strings.
    strings[::40] = [s[:20] + "NЖ?"[i % 3] + s[20:] for i, s in enumerate(strings[::40])]
    X, new = np.array(strings[:700], dtype=object), [*strings[700:], "", "xyzzy" * 5]
    model = SVC(kernel=kernel, C=0.01).fit(X, np.arange(700) % classes)
    values, ends = kernel(new, X[model.support_]), np.cumsum([0, *model.n_support_])
    sums = [values[:, a:b] @ model.dual_coef_[:, a:b].T for a, b in pairwise(ends)]
    pairs = [sums[i][:, j - 1] + sums[j][:, i] for i, j in combinations(range(classes), 2)]
    found = scores(model, new)
    expected = np.squeeze(np.transpose(pairs) + model.intercept_)
    assert_allclose(found, expected, rtol=0, atol=1e-12 * values.max())
    assert_array_equal(np.concatenate([scores(model, [string]) for string in new]), found)


@pytest.mark.parametrize("name", STRING_KERNELS + HISTOGRAM_KERNELS)
def test_bundled_kernels_pass_their_own_check(name):
    check_kernel(name, (dna if name in STRING_KERNELS else documents)()[0])
    assert Kernel(name).is_psd == (name != "additive_chi2")


@pytest.mark.parametrize("name", HISTOGRAM_KERNELS)
@pytest.mark.parametrize("wrap", [np.array, sp.csr_array])
def test_a_negative_value_is_located(name, wrap):
    bad = np.ones((4, 3))
    bad[2, 1] = -0.5
    model = SVC(kernel=name).fit(wrap(abs(bad)), [0, 0, 1, 1])
    for call in (lambda: model.predict(wrap(bad)), lambda: model.fit(wrap(bad), [0, 0, 1, 1])):
        with pytest.raises(ValueError, match=r"row 2, column 1 is -0\.5"):
            call()


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        np.array,
        pd.Series,
        pl.Series,
        pd.DataFrame,
        lambda s: pl.DataFrame({"s": s}),
        lambda s: [[x] for x in s],
        lambda s: [x.encode() for x in s],
        lambda s: np.array(s, dtype="S"),
    ],
)
def test_strings_come_in_any_container(wrap):
    X, y = dna()
    assert_array_equal(
        scores(SVC(kernel="spectrum").fit(wrap(X), y), wrap(X)),
        scores(SVC(kernel="spectrum").fit(X, y), X),
    )


@pytest.mark.parametrize("name", STRING_KERNELS)
def test_strings_without_features_score_the_intercept(name):
    model = SVC(kernel=name).fit(*dna())
    assert_allclose(model.decision_function(["", "xyzzy-xyzzy-\ud800"]), model.intercept_[0])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("ACGT", "one string"),
        (["AC", None], "missing value .* row 1"),
        (pd.Series(["AC", np.nan]), "missing value .* row 1"),
        (["AC", b"GT"], "mixes str and bytes"),
        (["AC", 7], "row 1 of X is 7"),
        (np.ones((2, 3)), "numeric kernel"),
        (sp.eye(2), "sparse matrix of numbers"),
        ([], "0 samples"),
    ],
)
def test_what_is_not_strings_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel="spectrum").fit(X, [0, 1])


@pytest.mark.parametrize("name", ["rbf", "chi2"])
def test_a_numeric_kernel_refuses_strings(name):
    with pytest.raises(ValueError, match="holds strings"):
        SVC(kernel=name).fit(*dna())


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("spectrum", {"k": 0}),
        ("spectrum", {"k": 2.5}),
        ("mismatch", {"m": 9}),
        ("subsequence", {"decay": 0}),
        ("gapped_kmer", {"k": 11}),
    ],
)
def test_bad_parameters_are_named(name, params):
    with pytest.raises(ValueError, match=rf"{next(iter(params))}\b.* must be"):
        Kernel(name, **params)(["ACGT"])
