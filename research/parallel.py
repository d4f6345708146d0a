"""Parallel execution on local threads or processes."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

lazy import loky
lazy import psutil
lazy from threadpoolctl import threadpool_limits

from .. import progress, resources
from ..backtrader_adapter.user_classes import (
    find_cerebro_requirement,
    find_overridden_methods,
)
from ..errors import RuleError
from ..strategies import PortfolioStrategy
lazy from .serialization import serialize_task

POLL_INTERVAL_SECONDS = 0.25
QUEUED_PER_WORKER = 4

_worker_function: Callable[[Any], Any]


class _TaskCancelled(BaseException):
    """Raised in a worker to abort a task whose result is no longer needed."""


def needs_processes(strategy: type[PortfolioStrategy]) -> bool:
    """Return whether `strategy` holds the GIL. Compiled rules release it, so threads suffice."""
    return bool(
        find_overridden_methods(strategy, "decide", "__init__")
        or find_cerebro_requirement(strategy)
    )


def can_fork() -> bool:
    """Return whether workers can be forked, which is safe only on Linux. Spawning takes 1-2 s."""
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"


def map_parallel[Item, Output](
    label: str,
    function: Callable[[Item], Output],
    items: Sequence[Item],
    workers: int | None,
    processes: bool = False,
) -> list[Output]:
    """Apply `function` to `items` in parallel with a progress bar; return the results in order."""
    results = {}
    with (
        progress.track_task(label, len(items)) as advance,
        closing(iter_completed(function, items, workers, advance, processes)) as completed,
    ):
        for index, result in completed:
            results[index] = result
            advance(1)
    return [results[index] for index in range(len(items))]


def iter_completed[Item, Output](
    function: Callable[[Item], Output],
    items: Sequence[Item],
    workers: int | None,
    advance: progress.AdvanceCallback,
    processes: bool = False,
) -> Generator[tuple[int, Output]]:
    """Apply `function` to `items` in parallel, and yield `(index, result)` in completion order.

    Calls `advance(0)` while waiting, to refresh the progress bar.
    """
    worker_count = max(min(core_count := resources.get_core_count(workers), len(items)), 1)
    cores_per_worker = core_count // worker_count
    pool, task, shut_down = _open_pool(
        function, worker_count, cores_per_worker, processes, workers is not None
    )
    pending_items, running = enumerate(items), {}
    completed: SimpleQueue[futures.Future[Output]] = SimpleQueue()

    def submit_tasks(max_count: int) -> None:
        for index, item in islice(pending_items, max_count):
            running[future := pool.submit(task, item)] = index
            future.add_done_callback(completed.put)

    try:
        with resources.limit_cores(workers and cores_per_worker):
            with warnings.catch_warnings():
                # Child processes acquire none of the locks that the progress thread may hold.
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                submit_tasks(QUEUED_PER_WORKER * worker_count)
            while running:
                try:
                    future = completed.get(timeout=POLL_INTERVAL_SECONDS)
                except Empty:
                    advance(0)
                    continue
                submit_tasks(1)
                yield running.pop(future), future.result()
    except futures.BrokenExecutor:
        raise RuleError(
            "A worker process died, perhaps for lack of memory. Try fewer workers."
        ) from None
    finally:
        shut_down()


def _open_pool(
    function: Callable[[Any], Any],
    worker_count: int,
    cores_per_worker: int,
    processes: bool,
    is_bounded: bool,
) -> tuple[futures.Executor, Callable[[Any], Any], Callable[[], None]]:
    """Return an executor, the callable to submit to it, and a function that shuts it down."""
    pool: Any
    stop_event: Any = threading.Event()
    processes = processes and worker_count > 1 and not multiprocessing.current_process().daemon
    if processes and can_fork():
        fork_context = multiprocessing.get_context("fork")
        stop_event, task = fork_context.Event(), _call_worker_function
        pool = futures.ProcessPoolExecutor(
            worker_count,
            fork_context,
            _initialize_worker,
            (partial(_run_task, function, stop_event, cores_per_worker),),
        )
    elif processes and (
        payload := serialize_task(partial(_run_task, function, None, cores_per_worker))
    ):
        # Unlike multiprocessing, loky does not run the user's script again in each worker.
        limits = dict.fromkeys(resources.THREAD_LIMIT_VARIABLES, str(cores_per_worker))
        pool = loky.ProcessPoolExecutor(
            worker_count,
            initializer=_initialize_spawned_worker,
            initargs=(payload, os.getpid()),
            env=limits,
        )
        return pool, _call_worker_function, partial(pool.shutdown, kill_workers=True)
    else:
        # OpenMP's limit is thread-local, so a new thread does not inherit the caller's.
        initializer = partial(threadpool_limits, cores_per_worker, "openmp") if is_bounded else None
        pool = futures.ThreadPoolExecutor(worker_count, initializer=initializer)
        task = partial(_run_task, function, stop_event, cores_per_worker)

    def shut_down() -> None:
        stop_event.set()
        pool.shutdown(cancel_futures=True)

    return pool, task, shut_down


def _run_task[Item, Output](
    function: Callable[[Item], Output], stop_event: Any, core_count: int, item: Item
) -> Output:
    """Return `function(item)`. Each progress update polls `stop_event`, so Ctrl-C cancels it."""

    def check_cancelled(steps: int) -> None:
        if stop_event is not None and stop_event.is_set():
            raise _TaskCancelled

    with (
        progress.use_display(lambda label, total: nullcontext(check_cancelled)),
        resources.use_core_count(core_count),
    ):
        return function(item)


def _initialize_spawned_worker(payload: bytes, parent_pid: int) -> None:
    _initialize_worker(pickle.loads(payload), partial(_wait_for_process, parent_pid))


def _initialize_worker(
    function: Callable[[Any], Any], wait_for_parent: Callable[[], Any] | None = None
) -> None:
    """Store `function`, with its prices and classes, once per worker; exit when the parent does."""
    global _worker_function
    _worker_function, parent = function, multiprocessing.parent_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        assert parent is not None
        (wait_for_parent or parent.join)()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _wait_for_process(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).wait()


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
