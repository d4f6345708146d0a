"""Limits on the CPU cores and memory that a job uses."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

lazy import psutil
lazy from threadpoolctl import threadpool_limits

from .errors import SettingError

MAX_WORKERS = 1024
MIN_CHECKED_BYTES = 2**27
THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")

_core_count: ContextVar[int | None] = ContextVar("cores", default=None)


def get_core_count(workers: int | None = None) -> int:
    """Return `workers`, or if None this thread's core count, by default that of the process."""
    if workers is None:
        return _core_count.get() or os.process_cpu_count() or 1
    if isinstance(workers, bool) or workers not in range(1, MAX_WORKERS + 1):
        raise SettingError(f"workers must be an integer from 1 to {MAX_WORKERS}, not {workers!r}.")
    return int(workers)


@contextmanager
def use_core_count(core_count: int) -> Iterator[None]:
    """Set the number of cores available to this thread's rules within the block."""
    token = _core_count.set(core_count)
    try:
        yield
    finally:
        _core_count.reset(token)


@contextmanager
def limit_cores(workers: int | None) -> Iterator[None]:
    """Limit the block to `workers` cores, including the thread pools of numerical libraries."""
    if workers is None:
        yield
        return
    with use_core_count(get_core_count(workers)), threadpool_limits(int(workers)):
        yield


def limit_to_workers[**Parameters, Result](
    study: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate `study` so that its `workers` argument also limits work outside its pool."""

    @wraps(study)
    def run_with_limit(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
        workers: Any = options.get("workers")
        with limit_cores(workers):
            return study(*args, **options)

    return run_with_limit


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], parallel: bool
) -> list[Result]:
    """Map `function` over `items`, using a thread pool if `parallel` and cores are available.

    Intended for kernels, which release the GIL. Threads are faster from about 1 ms of work.
    """
    if not parallel or (thread_count := min(get_core_count(), len(items))) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items))


def check_memory(float_count: int, job: str, hint: str = "Use fewer assets.") -> None:
    """Raise `SettingError` if `float_count` float64 values exceed the free memory.

    Args:
        job: The subject of the error message.
        hint: The advice that ends the error message.
    """
    if (required_bytes := 8 * float_count) > MIN_CHECKED_BYTES and required_bytes > (
        free_bytes := _get_free_memory()
    ):
        raise SettingError(
            f"{job} needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:,.1f} GB is free. {hint}"
        )


def _get_free_memory() -> int:
    """Return the free bytes: the minimum of the machine, cgroup and address-space limits."""
    process, byte_counts = psutil.Process(), [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):  # no container, or one without a limit
        byte_counts.append(
            int((CGROUP_DIRECTORY / "memory.max").read_text()) - process.memory_info().rss
        )
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        byte_counts.append(limit - process.memory_info().vms)
    return int(min(byte_counts))
