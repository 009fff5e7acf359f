"""LIBSVM's model format, checked both ways against LIBSVM itself."""

import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import scipy.sparse as sp
from libsvm import svm, svmutil
from numpy.testing import assert_allclose, assert_array_equal
from reference import kernel_matrix
from samples import KERNEL_ESTIMATORS, blobs, curve, data_for, scores

from oxsvm import SVC, SVR, Kernel, LinearSVC
from oxsvm.io import load_libsvm, save_libsvm, to_onnx


def libsvm_predict(model, X, options=""):
    if options:
        return tuple(
            map(np.array, svmutil.svm_predict([0] * len(X), X.tolist(), model, "-q -b 1")[::2])
        )
    # `svmutil.svm_predict` overruns its buffer on a nu-SVC of several classes, so call C directly.
    return [
        np.array([svm.libsvm.svm_predict(model, svm.gen_svm_nodearray(x)[0]) for x in X.tolist()])
    ]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model.txt")


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("kind", KERNEL_ESTIMATORS)
def test_libsvm_reads_our_models(kind, kernel, classes, path):
    X, y = data_for(kind(), 120, 12, classes)
    model = kind(kernel=kernel, gamma=0.05, coef0=0.1).fit(X + 0.5, 5 - 3 * y)
    save_libsvm(model, path)
    new = np.random.default_rng(1).normal(size=(300, 12))
    assert_allclose(
        libsvm_predict(svmutil.svm_load_model(path), new)[0], model.predict(new), atol=1e-9
    )
    loaded = load_libsvm(path)
    assert type(loaded) is kind
    assert_allclose(scores(loaded, new), scores(model, new), atol=1e-9)


@pytest.mark.parametrize("labels", [[1, -1], [0, 7], [7, 0], [5, -2, 9, 0, 3]], ids=str)
@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize("svm_type", range(5))
def test_we_read_libsvms_models(svm_type, kernel, labels, path):
    X, y = curve(150) if svm_type > 2 else blobs(150, 4, len(labels), shift=0.7)
    y, probability = (np.array(labels)[y], "-b 1") if svm_type < 2 else (y, "")
    svmutil.svm_save_model(
        path,
        svmutil.svm_train(
            y.tolist(),
            (X + 1).tolist(),
            f"-q -s {svm_type} -t {kernel} -n 0.8 -g 0.1 {probability}",
        ),
    )
    theirs, ours = svmutil.svm_load_model(path), load_libsvm(path, n_features=4)
    new = np.random.default_rng(1).normal(size=(500, 4)) + 1
    expected = libsvm_predict(theirs, new)[0]
    assert_allclose(ours.predict(new), expected, atol=1e-9)
    assert_allclose(ours.predict(sp.csr_array(new)), expected, atol=1e-9)
    if probability:
        order = np.argsort(theirs.get_labels())
        # LIBSVM's coupling is iterative, and stops at 0.005 / classes.
        assert_allclose(
            ours.predict_proba(new), libsvm_predict(theirs, new, "-b 1")[1][:, order], atol=5e-3
        )
    save_libsvm(ours, path)
    assert_allclose(libsvm_predict(svmutil.svm_load_model(path), new)[0], expected, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_libsvm_reads_our_probabilities(classes, path):
    X, y = blobs(150, classes=classes)
    model = SVC(probability=True, random_state=0).fit(X, y)
    save_libsvm(model, path)
    assert_allclose(
        libsvm_predict(svmutil.svm_load_model(path), X, "-b 1")[1],
        model.predict_proba(X),
        atol=5e-3,
    )


def test_precomputed_and_empty_models(path):
    X, y = blobs(classes=3)
    gram = kernel_matrix(X, X)
    model = SVC(kernel="precomputed").fit(gram, y)
    save_libsvm(model, path)
    assert_array_equal(load_libsvm(path, len(X)).predict(gram), model.predict(gram))
    numbered = [dict(enumerate([0, *row])) for row in gram.tolist()]
    assert_array_equal(
        svmutil.svm_predict(y, numbered, svmutil.svm_load_model(path), "-q")[0], model.predict(gram)
    )
    save_libsvm(SVR(epsilon=9).fit(X, y), path)
    assert_allclose(load_libsvm(path, 4).predict(X), 1)


TEXT = (
    "svm_type c_svc\nkernel_type rbf\ngamma 0.5\nnr_class 2\ntotal_sv 2\nrho 0.25\n"
    "label 3 1\nnr_sv 1 1\nSV\n1 1:1 3:2 \n-1 2:1.5 \n"
)


def load(path, text, **options):
    with open(path, "wb") as file:
        file.write(text.encode())
    return load_libsvm(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", " \t\n\n") + "  ",
        "\ufeff" + TEXT,
        TEXT.upper(),
        TEXT.replace("1:1 3", "0:1 2").replace("2:1.5", "1:1.5"),
    ],
)
def test_harmless_differences_are_read_alike(text, path):
    expected = np.exp(-0.5 * 2.25) - np.exp(-0.5 * 5)
    assert_allclose(load(path, text).decision_function([[0, 0, 0]]), -expected - 0.25)
    assert load(path, text, n_features=5, zero_based=" 0:" in text).n_features_in_ == 5


@pytest.mark.parametrize("wrap", [io.StringIO, lambda text="": io.BytesIO(text.encode())])
def test_file_objects_are_read_and_written_and_stay_open(wrap):
    model, file = load_libsvm(wrap(TEXT)), wrap()
    save_libsvm(model, file)
    file.seek(0)
    rows = np.eye(3)
    assert_array_equal(load_libsvm(file).decision_function(rows), model.decision_function(rows))
    assert not file.closed


def test_the_numbering_is_told_or_asked_for(path):
    assert load(path, TEXT, n_features=3).support_vectors_[1, 0] == 1
    with pytest.raises(ValueError, match="zero_based"):
        load(path, TEXT, n_features=4)
    assert load(path, TEXT, n_features=4, zero_based=True).support_vectors_[1, 1] == 1


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), SVR(epsilon=9), SVC(kernel="precomputed")], ids=repr
)
def test_our_files_hold_their_width(model, path):
    X, y = blobs(shift=4)
    X = X @ X.T if model.kernel == "precomputed" else np.pad(X, [(0, 0), (1, 2)])
    save_libsvm(model.fit(X, y), path)
    for n_features in None, X.shape[1]:
        assert_array_equal(load_libsvm(path, n_features).predict(X), model.predict(X))


@pytest.mark.parametrize("labels", ["1 2", "2 1", "1 2 3", "3 1 2", "2 3 1"])
def test_a_zero_score_votes_as_in_libsvm(labels, path):
    count = len(labels.split())
    header = f"nr_class {count}\ntotal_sv {count}\nrho{' 0' * (2 * count - 3)}\nlabel {labels}"
    vectors = f"nr_sv{' 1' * count}\nSV\n" + f"{'1 ' * (count - 1)}1:1\n" * count
    model = load(path, f"svm_type c_svc\nkernel_type linear\n{header}\n{vectors}")
    expected = svmutil.svm_predict([0], [{}], svmutil.svm_load_model(path), "-q")[0]
    assert_array_equal(model.predict([[0]]), expected)
    runtime = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_array_equal(runtime.run(["label"], {"X": np.zeros((1, 1), "float32")})[0], expected)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a FIFO")
def test_a_fifo_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    model = SVC().fit(*blobs())
    with ThreadPoolExecutor() as pool:
        loaded = pool.submit(load_libsvm, path)
        save_libsvm(model, path)
    assert_array_equal(loaded.result().intercept_, model.intercept_)
    assert not os.path.isfile(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c_svc", "d_svc", "line 1: svm_type"),
        ("gamma 0.5\n", "", "line 8: the header lacks gamma"),
        ("gamma 0.5", "gamma 0,5", "line 3: '0,5'"),
        ("nr_class 2", "nr_class 2000000000", "line 6: rho has 1 values"),
        ("total_sv 2", "total_sv 2000000000", "line 8: nr_sv does not add up"),
        ("label 3 1", "label 3 3", "line 7: a label is repeated"),
        ("1:1 3:2", "3:2 1:1", "line 10: index 1"),
        ("1:1 3:2", "1:nan", "line 10: 'nan'"),
        ("-1 2:1.5", "2:1.5", "line 11: .* start with 1 coefficients"),
        ("1.5 \n", "1.5 \n1 1:1\n", "line 12: .* more support vectors"),
        ("svm_type", "solver_type", "line 1: .*LIBLINEAR"),
    ],
)
def test_a_fault_is_located(old, new, message, path):
    with pytest.raises(ValueError, match=message):
        load(path, TEXT.replace(old, new))


def test_every_truncation_is_noticed(path):
    for end in range(len(TEXT)):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises((ValueError, UserWarning), match=r"line.* truncated"):
                load(path, TEXT[:end])
    with pytest.warns(UserWarning, match="newline"):
        assert_array_equal(load(path, TEXT.rstrip()).predict([[0, 1.5, 0]]), [1])
    with pytest.raises(ValueError, match=r"line 10: column 2 .* n_features=2"):
        load(path, TEXT, n_features=2)


X, y = blobs()


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (SVC(kernel="chi2"), (abs(X), y), "cannot hold the kernel Kernel.'chi2'"),
        (SVC(kernel=2 * Kernel("rbf")), (X, y), "cannot hold the kernel"),
        (SVC(), (X, y.astype(str)), "32-bit integers"),
        (SVC(break_ties=True), blobs(classes=3), "break_ties"),
        (LinearSVC(), (X, y), "not LinearSVC"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(model, data, message, path):
    with pytest.raises(ValueError, match=message):
        save_libsvm(model.fit(*data), path)
    assert not os.path.exists(path)


def test_a_failed_save_leaves_the_old_file(path, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    load(path, TEXT)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        save_libsvm(SVC().fit(X, y), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [TEXT]
