"""Benchmark inputs: files from the data folder, and generated sets that run anywhere."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import scale

Data = tuple[Any, np.ndarray]
Loader = Callable[[Path], Data]


def table(name: str, prepare: Callable[[Any], Any] = lambda X: X) -> Loader:
    """A dense or CSR `.npz` file, as float64."""

    def load(folder: Path) -> Data:
        file = np.load(folder / f"{name}.npz")
        # scikit-learn's one-against-the-rest mixes up more than 256 columns of uint8.
        y = file["y"].astype(np.int16) if file["y"].ndim == 2 else file["y"]
        if "X" in file:
            return prepare(file["X"].astype(float)), y
        parts = (file["data"].astype(float), file["indices"], file["indptr"])
        return prepare(sp.csr_matrix(parts, shape=tuple(file["shape"]))), y

    return load


def regression(name: str) -> Loader:
    """A table with its columns and its target standardised."""

    def load(folder: Path) -> Data:
        X, y = table(name, scale)(folder)
        return X, scale(y.astype(float))

    return load


def strings(name: str) -> Loader:
    """A file of `label<TAB>text` lines."""

    def load(folder: Path) -> Data:
        with gzip.open(folder / f"{name}.tsv.gz", "rt", encoding="utf-8", newline="\n") as file:
            labels, texts = zip(*(line.rstrip("\n").split("\t", 1) for line in file), strict=True)
        return np.array(texts, dtype=object), np.unique(labels, return_inverse=True)[1]

    return load


def tfidf(name: str, **options: Any) -> Loader:
    """Sublinear TF-IDF of a text file."""

    def load(folder: Path) -> Data:
        texts, y = strings(name)(folder)
        X = TfidfVectorizer(sublinear_tf=True, **options).fit_transform(texts)
        return X.sorted_indices(), y

    return load


def counts(name: str) -> Loader:
    """Word counts of a text file."""

    def load(folder: Path) -> Data:
        texts, y = strings(name)(folder)
        return CountVectorizer(dtype=np.float64).fit_transform(texts).sorted_indices(), y

    return load


def two_classes(load: Loader) -> Loader:
    """Even classes against odd ones."""

    def load_two(folder: Path) -> Data:
        X, y = load(folder)
        return X, y % 2

    return load_two


def as_labels(load: Loader) -> Loader:
    """A 0/1 column for each class."""

    def load_labels(folder: Path) -> Data:
        X, y = load(folder)
        return X, (y[:, None] == np.unique(y)).astype(np.int8)

    return load_labels


def first_columns(load: Loader, count: int) -> Loader:
    """The first columns, standardised, as targets for the rest."""

    def load_split(folder: Path) -> Data:
        X = load(folder)[0]
        return X[:, count:], scale(X[:, :count].astype(float)).squeeze()

    return load_split


def molecules(counted: bool) -> Loader:
    """Morgan fingerprints of the NCI molecules that RDKit ships, split at the median logP."""

    def load(_: Path) -> Data:
        from rdkit import Chem, RDConfig, rdBase
        from rdkit.Chem import Crippen, rdFingerprintGenerator

        lines = (Path(RDConfig.RDDataDir) / "NCI" / "first_5K.smi").read_text().splitlines()
        with rdBase.BlockLogs():
            found = list(filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines)))
        morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
        encode = morgan.GetCountFingerprintAsNumPy if counted else morgan.GetFingerprintAsNumPy
        logp = np.array([Crippen.MolLogP(molecule) for molecule in found])
        return np.array(list(map(encode, found)), np.float32), (logp > np.median(logp)).astype(int)

    return load


def pixels(X: np.ndarray) -> np.ndarray:
    return X / 255


def cell_histograms(X: np.ndarray) -> np.ndarray:
    """Eight grey levels counted in each of 4 x 4 cells of a 28 x 28 image."""
    levels = (X.astype(np.uint8) // 32).reshape(-1, 4, 7, 4, 7)
    counts = [(levels == level).sum(axis=(2, 4)) for level in range(8)]
    return np.stack(counts, axis=-1).reshape(len(X), -1) / 784


def checkerboard(rows: int) -> Data:
    """A 4 x 4 board whose points are jittered after they are labelled."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, size=(rows, 2))
    y = X.astype(int).sum(axis=1) % 2
    return X + rng.normal(scale=0.03, size=X.shape), y


def clusters(rows: int, columns: int, classes: int = 2) -> Loader:
    def load(_: Path) -> Data:
        X, y = make_classification(
            rows,
            columns,
            n_informative=min(columns, 15),
            n_redundant=0,
            n_classes=classes,
            n_clusters_per_class=min(2, 2**columns // classes),
            random_state=0,
        )
        return scale(X), y

    return load


def friedman(rows: int) -> Data:
    X, y = make_friedman1(rows, noise=1.0, random_state=0)
    return scale(X), scale(y)


def split(
    data: Data, rows: int, test_rows: int = 10_000
) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Shuffle, then give the training rows, which leave a tenth, and up to `test_rows` others."""
    X, y = data
    rows = rows if rows < y.shape[0] else int(0.9 * y.shape[0])
    order = np.random.default_rng(0).permutation(y.shape[0])
    train, test = order[:rows], order[rows : rows + test_rows]
    return X[train], y[train], X[test], y[test]
