"""What `cache_size="auto"` allows."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import cpu_count

from oxsvm._boundary import memory

GB = 2**30


def auto():
    return memory.cache_bytes("auto", 100_000)


@pytest.fixture
def limits(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return lambda *pairs: monkeypatch.setattr(memory, "_limits", lambda: pairs)


def test_a_quarter_of_the_tightest_limit_and_half_of_what_is_left(limits):
    limits((64 * GB, GB), (8 * GB, GB))
    assert auto() == 2 * GB
    limits((64 * GB, 63 * GB), (8 * GB, GB))
    assert auto() == GB / 2
    limits((GB, 2 * GB))
    assert auto() == 1
    assert memory.cache_bytes(300, 100_000) == 300 * 2**20


def test_workers_take_their_share(limits, monkeypatch):
    limits((64 * GB, 0))
    with ThreadPoolExecutor(1) as pool:
        in_thread = pool.submit(auto).result()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert 8 * GB / cpu_count() < auto() == in_thread <= 16 * GB / max(cpu_count() - 1, 1)
    assert cpu_count() == 1 or in_thread <= 8 * GB


@pytest.mark.parametrize(
    ("groups", "folder", "file", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "max"),
        ("3:cpu:/other\n2:memory:/job/step", "memory", "memory.limit_in_bytes", str(2**63 - 4096)),
    ],
)
def test_the_limit_of_a_parent_control_group_counts(tmp_path, groups, folder, file, unlimited):
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    files = {tmp_path / "proc/self/cgroup": groups, job / file: GB, job / "step" / file: unlimited}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert min(memory._cgroup_limits(tmp_path)) == GB


@pytest.mark.skipif(sys.platform != "linux", reason="address limits are read on Linux")
def test_a_wide_fit_keeps_within_an_address_limit(run_python):
    code = """
    import resource, psutil, numpy as np, oxsvm
    X, y = np.random.default_rng(0).normal(size=(12_000, 200)), np.arange(12_000) % 2
    limit = psutil.Process().memory_info().vms + 500 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    print(oxsvm.SVC(n_jobs=1).fit(X, y).kkt_gap_)
    """
    assert float(run_python(code)) <= 1e-3
