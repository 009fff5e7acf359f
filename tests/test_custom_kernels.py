"""Python block functions, the registry, and installed plugins."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import blobs, cauchy, scores
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV

from oxsvm import SVC, Kernel, Landmarks, available_kernels, check_kernel, register_kernel
from oxsvm._kernels import registry as _registry

X, y = blobs()


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(_registry, "_registered", {})
    monkeypatch.setattr(_registry, "_received", {})


def jaccard(A, B):
    return [[len(a & b) / len(a | b) for b in B] for a in A]


def test_any_kind_of_sample_and_only_the_support_is_kept():
    sets = [{i % 2, 2 + i % 7} for i in range(90)]
    model = SVC(kernel=jaccard, C=10).fit(sets, y)
    assert model.support_vectors_ == [sets[i] for i in model.support_]
    assert len(model.support_) < 30
    for sample in sets:
        sample.clear()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict([{0, 4}, {1, 4}]), [0, 1])


def test_a_frame_stays_a_frame():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC(kernel=lambda A, B: np.outer(A["b"], B["b"])).fit(frame, y)
    assert_allclose(
        scores(model, frame), scores(SVC(kernel="linear").fit(X[:, [1]], y), X[:, [1]]), atol=1e-6
    )


@pytest.mark.parametrize("cache_size", [1, 200])
def test_a_function_is_asked_for_bounded_blocks(cache_size):
    X, y = blobs(3000)
    sizes = []

    def rbf(A, B):
        sizes.append(len(A) * len(B))
        return kernel_matrix(A, B)

    model = SVC(kernel=rbf, cache_size=cache_size).fit(X, y)
    assert cache_size == 1 or sum(sizes) < 0.6 * len(X) ** 2
    assert_allclose(scores(model, X), scores(SVC(gamma=1.0).fit(X, y), X), atol=5e-3)
    assert max(sizes) <= 2**18


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_an_exception_arrives_unchanged(calls):
    error, seen = ValueError("mine"), []

    def fragile(A, B):
        seen.append(None)
        if len(seen) > calls:
            raise error
        return A @ B.T

    with pytest.raises(ValueError, match="mine") as caught:
        SVC(kernel=fragile).fit(X, y)
    assert caught.value is error


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda A, B: B @ A.T, "rectangular"),
        (lambda A, B: A, "returned shape"),
        (lambda A, B: np.full((len(A), len(B)), np.nan), "NaN"),
        (lambda a, b: np.exp(-np.sum((a - b) ** 2)), "one pair of samples"),
        (lambda a, b: np.dot(a, b), "one pair of samples"),
        (lambda A, B: A @ B.T + np.eye(len(A), len(B)), "depend on the block"),
        (lambda A, B: np.exp(-cdist(A, B) / np.median(cdist(A, B))), "depend on the block"),
        (lambda A, B: A @ B.T + A[:, :1], "not symmetric"),
    ],
)
def test_a_function_that_breaks_the_contract_is_told_how(function, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=function).fit(X, y)


def test_a_registered_function_has_parameters():
    @register_kernel("laplace")
    def laplace(A, B, gamma=1.0, power=1):
        return np.exp(-gamma * cdist(A, B) ** power)

    assert "laplace" in available_kernels()
    assert Kernel("laplace").get_params() == {"name": "laplace", "gamma": None, "power": 1}
    assert_allclose(Kernel("laplace")(X), laplace(X, X))
    model = SVC(kernel=Kernel("laplace", power=2)).fit(X, y)
    expected = scores(SVC().fit(X, y), X)
    assert_allclose(scores(model, X), expected, atol=1e-6)
    # The fitted model keeps its own function, even in a pickle.
    register_kernel("laplace", lambda A, B: A @ B.T)
    assert_allclose(scores(pickle.loads(pickle.dumps(model)), X), expected, atol=1e-6)


def test_a_standard_name_is_refused():
    with pytest.raises(ValueError, match="'oxsvm' already has"):
        register_kernel("rbf", jaccard)


def test_a_registered_kernel_replaces_a_bundled_one_for_later_fits_only(monkeypatch):
    bundled = SVC(kernel="laplacian").fit(X, y)
    stored, expected = pickle.dumps(bundled), scores(bundled, X)
    register_kernel("laplacian", lambda A, B: A @ B.T)
    own = SVC(kernel="laplacian", tol=1e-9).fit(X, y)
    linear = scores(SVC(kernel="linear", tol=1e-9).fit(X, y), X)
    for model in (pickle.loads(stored), pickle.loads(pickle.dumps(bundled))):
        assert_array_equal(scores(model, X), expected)
    stored = pickle.dumps(own)
    monkeypatch.setattr(_registry, "_registered", {})
    assert_allclose(scores(pickle.loads(stored), X), linear, atol=1e-6)


def test_an_installed_kernel_replaces_a_bundled_one_for_later_fits_only(run_python, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "mine.py").write_text("def cosine(A, B):\n    return 2 * A @ B.T")
    (info := site / "mine-1.0.dist-info").mkdir()
    (info / "entry_points.txt").write_text("[oxsvm.kernels]\ncosine = mine:cosine")
    (tmp_path / "ours").write_bytes(pickle.dumps(SVC(kernel="cosine").fit(X, y)))
    code = """
        import pickle, numpy as np, oxsvm
        X = np.eye(4)
        print(pickle.load(open("ours", "rb")).kernel_(3 * X)[0, 0], oxsvm.Kernel("cosine")(X)[0, 0])
        pickle.dump(oxsvm.SVC(kernel="cosine").fit(X, [0, 1, 0, 1]), open("theirs", "wb"))
    """
    assert run_python(code, PYTHONPATH=str(site)) == "1.0 2.0"
    with pytest.raises(ValueError, match="another package's kernel 'cosine'"):
        pickle.loads((tmp_path / "theirs").read_bytes()).predict(X)


def test_check_kernel_reports_the_time_for_a_value(monkeypatch):
    monkeypatch.setattr("timeit.repeat", lambda call, number, repeat: [9.0, 5.0])
    assert check_kernel("rbf", X[:10]) == 0.05


def test_a_kernel_registered_in_main_reaches_the_workers(run_python):
    printed = run_python("""
        from sklearn.model_selection import GridSearchCV
        from oxsvm import SVC, Kernel, register_kernel
        from samples import blobs

        @register_kernel("mine")
        def mine(A, B, scale=1.0):
            return scale * A @ B.T

        for model, grid in [
            (SVC(kernel=Kernel("mine")), {"kernel__scale": [1.0, 1.0]}),
            (SVC(kernel="mine"), {"C": [1.0, 1.0]}),
            (SVC(), {"kernel": ["mine", "linear"]}),
        ]:
            search = GridSearchCV(model, grid, n_jobs=2, error_score="raise").fit(*blobs())
            print(*search.cv_results_["mean_test_score"])
    """)
    assert len(printed.split()) == 6
    assert len(set(printed.split())) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda A, B: A @ B.T + A[:, :1], "not symmetric"),
        (lambda A, B: -cdist(A, B), "not positive semi-definite"),
    ],
)
def test_check_kernel_finds_faults(function, message):
    with pytest.raises(ValueError, match=message):
        check_kernel(function, X)


def test_check_kernel_respects_a_declaration():
    register_kernel("distance", lambda A, B: -cdist(A, B), psd=False)
    check_kernel(Kernel("distance") * Kernel("rbf"), X)


PACKAGES = {
    "good": ("fine", "def kernel(A, B): return A @ B.T"),
    "broken": ("crash", "raise RuntimeError('no luck')"),
    "odd": ("number", "kernel = 7"),
    "twin": ("double", "def kernel(A, B): return A @ B.T"),
    "other": ("double", "def kernel(A, B): return A @ B.T"),
    "future": (
        "newer",
        "import ctypes as c\nversion, name = c.c_uint32(999), b'oxsvm.kernel'\n"
        "new = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)\n"
        "kernel = new(('PyCapsule_New', c.pythonapi))(c.addressof(version), name, None)",
    ),
}


def test_a_bad_plugin_is_named_and_harms_no_other(run_python, tmp_path):
    for package, (name, code) in PACKAGES.items():
        (tmp_path / f"{package}_plugin.py").write_text(code)
        (tmp_path / f"{package}-1.0.dist-info").mkdir()
        entry = f"[oxsvm.kernels]\n{name} = {package}_plugin:kernel\n"
        (tmp_path / f"{package}-1.0.dist-info" / "entry_points.txt").write_text(entry)
    printed = run_python("""
        import sys, oxsvm
        assert "crash" in oxsvm.available_kernels() and "good_plugin" not in sys.modules
        for name in ("crash", "number", "double", "newer", "fine", "chi2"):
            try:
                print(oxsvm.Kernel(name)([[2.0]])[0, 0])
            except oxsvm.PluginError as error:
                print(error)
    """).splitlines()
    expected = [
        ("'broken'", "no luck"),
        ("'odd'", "int"),
        ("'twin'", "'other'"),
        ("'future'", "interface 999"),
        ("4.0",),
        ("1.0",),
    ]
    for line, words in zip(printed, expected, strict=True):
        assert all(word in line for word in words), line


def test_a_path_object_on_the_import_path_is_searched(run_python, tmp_path):
    (tmp_path / "more" / "good-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "more" / "good-1.0.dist-info" / "entry_points.txt").write_text(
        "[oxsvm.kernels]\nmine = samples:cauchy\n"
    )
    printed = run_python("""
        import pathlib, sys, oxsvm
        sys.path += [pathlib.Path("more")]
        print(*(oxsvm.Kernel(name)([[2.0]])[0, 0] for name in ("chi2", "mine")))
    """)
    assert printed == "1.0 1.0"


@pytest.mark.parametrize("content", [b"no = section", b"[a]\nb=c\nb=d", b"[a]\nb", b"[a]\nb=\xff"])
def test_a_malformed_entry_point_file_is_named(run_python, tmp_path, content):
    (tmp_path / "other-1.0.dist-info").mkdir()
    (file := tmp_path / "other-1.0.dist-info" / "entry_points.txt").write_bytes(content)
    code = """
        import oxsvm
        try:
            oxsvm.Kernel("chi2")
        except oxsvm.PluginError as error:
            print(error)
    """
    assert run_python(code, PYTHONUTF8="1").startswith(f"{file} is malformed")


def weighted(A, B, weights):
    return (A * weights) @ B.T


@pytest.mark.parametrize("kind", [SVC, Landmarks])
def test_a_model_shares_nothing_with_its_kernel_parameter(kind):
    shared, weights = RBF(1.0), np.ones(4)
    register_kernel("object", shared)
    kernels = shared, "object", 2 * Kernel(shared), Kernel(weighted, weights=weights)
    models = [kind(kernel=kernel).fit(X, y) for kernel in kernels]
    method = "transform" if kind is Landmarks else "decision_function"
    before = [getattr(pickle.loads(pickle.dumps(model)), method)(X) for model in models]
    models[0].set_params(kernel__length_scale=100.0)
    weights[0] = 9
    for model, expected in zip(models, before, strict=True):
        assert_array_equal(getattr(model, method)(X), expected)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_function_kernel_checks_its_columns(frame):
    table = frame(dict(zip("abcd", X.T, strict=True)))
    model = SVC(kernel=cauchy).fit(table, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("dcba")])
    with pytest.raises(ValueError, match="expecting 4 features"):
        SVC(kernel=lambda A, B: A[:, :2] @ B[:, :2].T).fit(X, y).predict(X[:, :3])


def test_a_precomputed_matrix_must_be_symmetric_but_for_rounding():
    K = kernel_matrix(X, X)
    with pytest.raises(ValueError, match=r"symmetric, but K\[3, 70\]"):
        SVC(kernel="precomputed").fit(K + 0.01 * np.outer(np.eye(90)[3], np.eye(90)[70]), y)
    K *= 1 + 1e-6 * np.random.default_rng(0).random(K.shape)
    models = [SVC(kernel="precomputed").fit(order(K), y) for order in (np.array, np.asfortranarray)]
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)
    with pytest.raises(ValueError, match="each of the 90 training rows"):
        models[0].predict(K[:9, :9])


def test_a_pickle_holds_only_the_registered_kernel_that_it_uses():
    used, other = np.random.default_rng(0).random((2, 4))
    register_kernel("used", lambda A, B: weighted(A, B, used))
    register_kernel("other", lambda A, B: weighted(A, B, other))
    search = GridSearchCV(SVC(kernel="used"), {"C": [1]}).fit(X, y)
    for data in map(pickle.dumps, (search, clone(search))):
        assert (used.tobytes() in data, other.tobytes() in data) == (True, False)
        _registry._registered.clear()
        assert pickle.loads(data).fit(X, y).best_score_ == search.best_score_


NAMES = [f"record-{i:03}-{'AB'[i % 2]}" for i in range(90)]


def last_letter(A, B):
    A, B = (np.asarray(side).reshape(len(side), -1)[:, 0] for side in (A, B))
    return np.array([[a[-1] == b[-1] for b in B] for a in A])


@pytest.mark.parametrize(
    "samples",
    [
        pd.Series(NAMES, dtype="category"),
        pd.DataFrame({"name": pd.Categorical(NAMES), "age": 1}),
        pd.Series(NAMES, index=pd.MultiIndex.from_arrays([NAMES, pd.Categorical(NAMES)])),
        pd.DataFrame({"name": NAMES}, index=pd.CategoricalIndex(NAMES)),
        pd.Categorical(NAMES),
        pl.DataFrame({"name": pl.Series(NAMES, dtype=pl.Enum(NAMES))}),
    ],
    ids=["series", "column", "levels", "index", "array", "polars"],
)
def test_a_pickle_names_no_row_but_the_support_vectors(samples):
    model = SVC(kernel=last_letter, C=100).fit(samples, y)
    data = pickle.dumps(model)
    assert sum(name.encode() in data for name in NAMES) == len(model.support_) < 10
    assert_array_equal(pickle.loads(data).predict(samples), y)


def test_categories_stay_if_the_function_reads_their_codes():
    samples = pd.Series(np.array(list("abcd"))[2 + y], dtype=pd.CategoricalDtype(list("abcd")))
    model = SVC(kernel=lambda A, B: A.cat.codes.to_numpy()[:, None] == B.cat.codes.to_numpy())
    assert_array_equal(model.fit(samples, y).predict(samples), y)
