"""Each library under test, behind `fit` and `predict`.

`build` raises ImportError for a library that is not installed, and returns None for one that
has no solver for the job.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from jobs import Job
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import manhattan_distances, pairwise_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import normalize

CORES = len(os.sched_getaffinity(0))


class Precomputed:
    """A Gram matrix from `kernel(A, B)`, then scikit-learn's SVC."""

    def __init__(self, kernel: Callable[[Any, Any], np.ndarray], **params: Any) -> None:
        self.kernel, self.svc = kernel, svm.SVC(kernel="precomputed", **params)

    def fit(self, X: Any, y: np.ndarray) -> None:
        self.X = X
        self.svc.fit(self.kernel(X, X), y)

    def predict(self, X: Any) -> np.ndarray:
        gram = np.zeros((len(X), len(self.X)))
        gram[:, self.svc.support_] = self.kernel(X, self.X[self.svc.support_])
        return self.svc.predict(gram)


def chi2(A: Any, B: Any, gamma: float) -> np.ndarray:
    return pairwise_kernels(A, B, metric="chi2", gamma=gamma, n_jobs=CORES)


def intersection(A: Any, B: Any) -> np.ndarray:
    return (A.sum(axis=1)[:, None] + B.sum(axis=1) - cdist(A, B, "cityblock")) / 2


def tanimoto(A: Any, B: Any) -> np.ndarray:
    shared = A @ B.T
    return shared / (A.sum(axis=1)[:, None] + B.sum(axis=1) - shared)


def minmax(A: Any, B: Any) -> np.ndarray:
    # Sparse rows are much the faster for counts of substructures.
    distances = manhattan_distances(sp.csr_array(A), sp.csr_array(B))
    totals = A.sum(axis=1)[:, None] + B.sum(axis=1)
    return (totals - distances) / (totals + distances)


def laplacian(A: Any, B: Any, gamma: float) -> np.ndarray:
    return pairwise_kernels(A, B, metric="laplacian", gamma=gamma, n_jobs=CORES)


def matern(A: Any, B: Any, nu: float, length_scale: float) -> np.ndarray:
    return Matern(length_scale, nu=nu)(A, None if A is B else B)


def spectrum(A: Any, B: Any, k: int) -> np.ndarray:
    counter = CountVectorizer(analyzer="char", ngram_range=(k, k), lowercase=False)
    counts = normalize(counter.fit_transform(A if A is B else np.r_[A, B])).toarray()
    return counts[: len(A)] @ counts[-len(B) :].T


class Liblinear:
    """liblinear-multicore with the solver that scikit-learn would choose."""

    def __init__(self, job: Job) -> None:
        from liblinear import liblinearutil

        self.job, self.library, self.problem = job, liblinearutil, None

    def fit(self, X: Any, y: np.ndarray) -> None:
        params = self.job.params
        solver = 3 if params.get("loss") == "hinge" else 1 if X.shape[0] < X.shape[1] else 2
        solver = 5 if params.get("penalty") == "l1" else solver
        tolerance = 1e-2 if solver in (1, 3) else 1e-4
        options = f"-q -s {solver} -c {params.get('C', 1)} -e {tolerance} -B 1 -m {CORES}"
        if self.problem is None:
            # Later calls, of which the best counts, are spared the conversion.
            self.problem = self.library.problem(y / 1.0, sp.csr_matrix(X, dtype=float), bias=1)
        self.model = self.library.train(self.problem, self.library.parameter(options))

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        labels = self.model.get_labels()
        columns = 1 if len(labels) == 2 else len(labels)
        w = np.ctypeslib.as_array(self.model.w, (self.model.nr_feature + 1, columns)).T
        w = w * np.sign(labels[0] - labels[1]) if columns == 1 else w[np.argsort(labels)]
        return w[:, :-1], w[:, -1]


class Gkmsvm:
    def __init__(self, length: int, k: int, max_mismatch: int, reverse_complement: bool) -> None:
        from gkmsvm.train import train_gkmsvm

        options = {"l": length, "k": k, "d": max_mismatch, "include_rc": reverse_complement}
        self.train = partial(train_gkmsvm, kernel_type=0, device="cpu", **options)
        self.train(["ACGT" * 9, "AACC" * 9], ["AGGT" * 9, "ATCC" * 9])(["ACGT" * 9])  # compiles

    def fit(self, X: Any, y: np.ndarray) -> None:
        self.model = self.train(list(X[y == 1]), list(X[y == 0]))

    def predict(self, X: Any) -> np.ndarray:
        return (self.model(list(X)).ravel() > 0).astype(int)


def grid(model: Any, job: Job) -> GridSearchCV:
    values = {name.removesuffix("s"): values for name, values in job.params.items()}
    return GridSearchCV(model, values, n_jobs=CORES)


def wrapped(module: Any, job: Job, has_columns: bool, **extra: Any) -> Any:
    """The module's estimator, in scikit-learn's wrapper for a search or several outputs."""
    if (kind := getattr(module, job.estimator.removesuffix("CV"), None)) is None:
        return None
    if job.estimator.endswith("CV"):
        return grid(kind(**extra), job)
    wrapper = OneVsRestClassifier if job.estimator.endswith("C") else MultiOutputRegressor
    model = kind(**job.params | extra)
    return wrapper(model, n_jobs=CORES) if has_columns else model


def ours(job: Job, search_outside: bool) -> Any:
    import oxsvm

    kernel = {"kernel": oxsvm.Kernel(job.plugin[0], **job.plugin[1])} if job.plugin else {}
    if search_outside:
        return grid(oxsvm.SVC(**kernel), job)
    return getattr(oxsvm, job.estimator)(**job.params, **kernel)


def build(library: str, job: Job, has_columns: bool = False) -> Any:
    name, options = job.plugin or ("", {})
    match library:
        case "oxsvm" | "oxsvm_grid":
            return ours(job, search_outside=library == "oxsvm_grid")
        case "sklearn":
            return wrapped(svm, job, has_columns)
        case "intelex" | "intelex32":
            from sklearnex import svm as intelex

            cache = {"cache_size": 4000} if library == "intelex32" else {}
            return wrapped(intelex, job, has_columns, **cache)
        case "thundersvm":
            import thundersvm

            # Its default gamma is "scale" on standardised columns.
            return getattr(thundersvm, job.estimator)(**job.params)
        case "liblinear" if job.estimator == "LinearSVC" and "multi_class" not in job.params:
            return Liblinear(job)
        case "rehline" if job.params.get("loss") == "hinge":
            from rehline import plq_Ridge_Classifier

            return plq_Ridge_Classifier(loss={"name": "svm"}, C=job.params.get("C", 1.0))
        case "precomputed":
            return Precomputed(partial(globals()[name], **options), **job.params)
        case "strkernels":
            import strkernels

            if name == "subsequence":
                kernel = strkernels.SubsequenceStringKernel(
                    maxlen=options["k"], ssk_lambda=options["decay"]
                )
            else:
                kernel = strkernels.WeightedDegreeStringKernel(**options)
            return Precomputed(lambda A, B: kernel(A.astype(str), B.astype(str)), **job.params)
        case "gkmsvm":
            return Gkmsvm(**options)
    return None
