"""The benchmark jobs, by group."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from data import (
    Loader,
    as_labels,
    cell_histograms,
    checkerboard,
    clusters,
    first_columns,
    friedman,
    molecules,
    pixels,
    regression,
    strings,
    table,
    tfidf,
    two_classes,
)
from sklearn.preprocessing import scale


@dataclass(frozen=True)
class Job:
    load: Loader
    rows: int
    estimator: str = "SVC"
    params: dict[str, Any] = field(default_factory=dict)
    peers: tuple[str, ...] = ("intelex32", "intelex", "sklearn")
    plugin: tuple[str, dict[str, Any]] | None = None
    test_rows: int = 10_000
    gamma_factor: float = math.nan
    """If given, gamma is this many times "scale"."""
    patience: float = 0.0
    """If given, a peer's fit is stopped after this many seconds, and counts as that."""
    data: str = ""


def kernel(load: Loader, rows: int, estimator: str = "SVC", /, **params: Any) -> Job:
    # On more rows than this, scikit-learn takes many times as long as intelex.
    peers = ("intelex32", "intelex", "sklearn")[: 3 if rows <= 16_000 else 2]
    return Job(load, rows, estimator, params, peers)


def linear(load: Loader, rows: int, estimator: str = "LinearSVC", /, **params: Any) -> Job:
    return Job(load, rows, estimator, params, ("liblinear", "rehline", "sklearn"))


def plugin(load: Loader, rows: int, peer: str, name: str, C: float = 1.0, **params: Any) -> Job:
    return Job(load, rows, "SVC", {"C": C}, (peer,), (name, params))


def wide(load: Loader, rows: int, estimator: str = "SVC", /, **params: Any) -> Job:
    return Job(load, rows, estimator, params, ("intelex32",), test_rows=3000)


MINILM = table("newsgroups20_minilm", lambda X: X.astype("float32"))
SPAM = table("spam", scale)
COD_RNA = table("cod_rna", scale)
IJCNN = table("ijcnn1_cont", scale)
LETTER = table("letter", scale)
FASHION = table("fashion_mnist", pixels)
HISTOGRAMS = table("fashion_mnist", cell_histograms)
HOUSING = regression("california_housing")
DIAMONDS = regression("diamonds")
NEWS = tfidf("newsgroups20")
BIGRAMS = {"ngram_range": (1, 2), "min_df": 2}
CTCF = strings("dna_ctcf")
GAPPED = {"length": 11, "k": 7, "max_mismatch": 3, "reverse_complement": True}
GRID = {"Cs": [2.0**e for e in range(-3, 12, 2)], "gammas": [2.0**e for e in range(-11, -2, 2)]}

GROUPS: dict[str, dict[str, Job]] = {
    "kernel": {
        "spam": kernel(SPAM, 3600, C=10),
        "a9a": kernel(table("a9a"), 32561, gamma=0.05),
        "a9a_dense": kernel(table("a9a", lambda X: X.toarray()), 32561, gamma=0.05),
        "w8a": kernel(table("w8a"), 40000, C=10, gamma=0.05),
        "cod_rna": kernel(COD_RNA, 50000, C=10, gamma=0.5),
        "ijcnn": kernel(IJCNN, 40000, C=100),
        "letter": kernel(LETTER, 16000, C=10, gamma=0.2),
        "covtype": kernel(table("covtype_15k", scale), 12000, C=100, gamma=0.1),
        "fashion": kernel(FASHION, 20000, C=10),
        "fashion_poly": kernel(FASHION, 10000, C=10, kernel="poly"),
        "news_rbf": kernel(NEWS, 6000, C=10, gamma=1),
        "housing": kernel(HOUSING, 16000, "SVR", C=10),
        "diamonds": kernel(DIAMONDS, 45000, "SVR", C=10),
        "nu_svc": kernel(COD_RNA, 25000, "NuSVC", nu=0.2),
        "nu_svr": kernel(HOUSING, 16000, "NuSVR"),
        "one_class": Job(IJCNN, 40000, "OneClassSVM", {"nu": 0.1}, ("thundersvm", "sklearn")),
        "svc_linear": kernel(COD_RNA, 50000, kernel="linear"),
    },
    "linear": {
        "lin_a9a": linear(table("a9a"), 32561),
        "lin_fashion": linear(FASHION, 20000, C=0.1),
        "lin_news": linear(tfidf("newsgroups20", **BIGRAMS), 14000),
        "lin_hinge": linear(COD_RNA, 50000, loss="hinge"),
        "lin_l1": linear(NEWS, 14000, penalty="l1"),
        "lin_cs": linear(LETTER, 16000, multi_class="crammer_singer"),
        "lin_svr": linear(DIAMONDS, 45000, "LinearSVR", intercept_scaling=1.0),
    },
    "linear_more": {
        "lin_news_binary": linear(two_classes(tfidf("newsgroups20", **BIGRAMS)), 14000),
        "lin_svr_default": linear(DIAMONDS, 45000, "LinearSVR"),
    },
    "plugin": {
        "chi2": plugin(HISTOGRAMS, 10000, "precomputed", "chi2", C=10, gamma=2.0),
        "intersection": plugin(HISTOGRAMS, 10000, "precomputed", "intersection", C=10),
        "spectrum": plugin(strings("dna_zzz3"), 9966, "precomputed", "spectrum", k=6),
        "subsequence": replace(
            plugin(CTCF, 1000, "strkernels", "subsequence", k=4, min_k=1, decay=0.5), test_rows=200
        ),
        "weighted_degree": plugin(
            strings("splice"), 2000, "strkernels", "weighted_degree", degree=8
        ),
        "gapped_kmer": plugin(CTCF, 2000, "gkmsvm", "gapped_kmer", **GAPPED),
        "genome": plugin(strings("dna_zzz3"), 9966, "gkmsvm", "gapped_kmer", **GAPPED),
        "tanimoto": plugin(molecules(False), 5000, "precomputed", "tanimoto"),
        "minmax": plugin(molecules(True), 5000, "precomputed", "minmax"),
        "laplacian": plugin(SPAM, 3600, "precomputed", "laplacian", C=10, gamma=0.02),
        "matern": plugin(IJCNN, 10000, "precomputed", "matern", C=10, nu=1.5, length_scale=4.0),
    },
    "search": {
        "search": Job(SPAM, 3600, "SVCCV", GRID, ("oxsvm_grid", "sklearn")),
        "search_plugin": Job(
            CTCF, 1000, "SVCCV", {"Cs": GRID["Cs"]}, ("oxsvm_grid",), ("subsequence", {"k": 2}), 200
        ),
    },
    "large": {
        "fashion_full": Job(FASHION, 60000, "SVC", {"C": 10}, ("intelex32",)),
        "checkerboard": Job(
            lambda _: checkerboard(110_000),
            100_000,
            "SVC",
            {"C": 10, "gamma": 4},
            ("intelex32", "intelex"),
        ),
    },
    "wide": {
        "embeddings": wide(two_classes(MINILM), 15000),
        "embeddings_svr": wide(first_columns(MINILM, 1), 15000, "SVR"),
        "embeddings_20": wide(MINILM, 15000),
        "text": wide(two_classes(tfidf("newsgroups20", min_df=2)), 15000),
        "wide_dense": wide(clusters(17000, 768), 15000),
        "wide_pixels": wide(two_classes(FASHION), 20000, C=10),
        "wide_text": wide(two_classes(NEWS), 10000, C=10, gamma=1),
    },
    "many": {
        "labels": wide(as_labels(MINILM), 15000),
        "labels_sparse": wide(table("tmc2007"), 20000),
        "outputs": wide(first_columns(MINILM, 8), 10000, "SVR"),
        "probability": wide(two_classes(MINILM), 15000, probability=True),
        "search_wide": wide(
            two_classes(MINILM), 10000, "SVCCV", Cs=[0.3, 1, 3, 10], gammas=[0.5, 1, 2]
        ),
        "linear_bibtex": Job(table("bibtex"), 4880, "LinearSVC", {"C": 0.1}, ("sklearn",)),
        "linear_delicious": Job(table("delicious"), 12920, "LinearSVC", {"C": 0.1}, ("sklearn",)),
        "linear_search": Job(
            tfidf("newsgroups20", min_df=2),
            15000,
            "LinearSVCCV",
            {"Cs": list(np.logspace(-2, 1, 7))},
            ("sklearn",),
        ),
    },
    "generated": {
        "clusters": kernel(clusters(15000, 30), 10000, C=10),
        "friedman": kernel(lambda _: friedman(15000), 10000, "SVR"),
        "lin_clusters": linear(clusters(60000, 100, 5), 50000),
    },
}
JOBS = {name: job for group in GROUPS.values() for name, job in group.items()}
