import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def run_python(tmp_path):
    """Runs code as a script of its own, and returns what it printed."""

    def run(code, **env):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        path = os.pathsep.join([str(Path(__file__).parent), env.pop("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, script],
            env=os.environ | env | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=300,
            cwd=tmp_path,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="module", autouse=True)
def own_environment():
    """A local Dask cluster leaves its workers' thread limits in this process's environment."""
    with mock.patch.dict(os.environ):
        yield
