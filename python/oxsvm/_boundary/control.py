"""How many threads a call may use, for how long, and who hears about it."""

import logging
import multiprocessing
import os
import sys
import time
from contextvars import ContextVar
from typing import NamedTuple

import threadpoolctl

from .. import _native
from .records import Control
from .types import Report

_LOG = logging.getLogger("oxsvm")

forced: ContextVar[tuple[str, ...]] = ContextVar("forced", default=())
"""For tests: the routes that calls must take, by the names that the log gives them."""


class Budget(NamedTuple):
    n_jobs: int | None = None
    deadline: float | None = None
    """By `time.monotonic`."""

    @classmethod
    def starting_now(cls, n_jobs: int | None, seconds: float | None) -> Budget:
        return cls(n_jobs, None if seconds is None else time.monotonic() + seconds)

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - time.monotonic()

    def control(self) -> Control:
        limit = (_Controller.limit or _variable()) if self.n_jobs is None else None
        return Control(self.n_jobs, limit, self.seconds_left())

    def logged_control(self, report: Report | None = None) -> Control:
        """For a call that plans its route."""
        log = _LOG.debug if _LOG.isEnabledFor(logging.DEBUG) else None
        return Control(*self.control()[:3], report, log, forced.get())


def core_share(threads: int | None) -> float:
    """The share of the cores in so many threads, or in those that joblib or Dask gave a worker."""
    limit = threads or _variable()
    return _native.thread_count(Control(limit=limit)) / _native.thread_count(Control())


def _variable() -> int | None:
    """OMP_NUM_THREADS, unless it is the value that Dask leaves behind for its workers."""
    global _last_own
    text = os.environ.get("OMP_NUM_THREADS")
    if text is None or not _was_set_by_dask():
        # It may list a count for each level of nesting.
        first = (text or "").split(",")[0].strip()
        _last_own = min(int(first), 2**31) or None if first.isdecimal() else None
    return _last_own


def _was_set_by_dask() -> bool:
    """A local cluster puts its workers' variables in the process that starts it, for good."""
    if "distributed.nanny" not in sys.modules or multiprocessing.parent_process() is not None:
        return False
    wanted = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
    is_set = (os.environ.get(name) == str(value) for name, value in wanted.items() if value)
    return "OMP_NUM_THREADS" in wanted and all(is_set)


class _Controller(threadpoolctl.LibController):
    """Puts oxsvm under the limits that threadpoolctl sets for all libraries, or for OpenMP's."""

    user_api, internal_api = "openmp", "oxsvm"
    filename_prefixes, check_symbols = ("_native",), ("oxsvm_library",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return _native.thread_count(Budget().control())

    def set_num_threads(self, num_threads: int) -> None:
        # A limit is lifted by setting the earlier count again.
        _Controller.limit = None
        if num_threads > 0 and num_threads != self.get_num_threads():
            _Controller.limit = num_threads

    def get_version(self) -> str:
        return _native.__version__


_last_own: int | None = None
_variable()
threadpoolctl.register(_Controller)
