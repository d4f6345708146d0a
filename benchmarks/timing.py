"""Measuring time and memory, and synthetic prices for the benchmarks. Needs a Unix."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

ENTRY_COMMAND = [sys.executable, str(Path(__file__).parents[1] / "run_backtest.py")]
RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
# A child inherits its parent's peak memory, so commands are started from this small process.
# It is stopped by a timer, since waiting with a timeout polls only every 50 ms.
LAUNCHER = """
import resource, subprocess, sys, threading, time
start_time = time.perf_counter()
command = subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL)
(timer := threading.Timer(float(sys.argv[1]), command.kill)).start()
status, seconds = command.wait(), time.perf_counter() - start_time
timer.cancel()
print(status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Measurement(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{format_duration(self.seconds)}, {self.megabytes:,.0f} MB"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def measure_best_time(
    job: Callable[[], Any], max_runs: int = 3, time_budget: float = float("inf")
) -> float:
    """Return the minimum seconds of `job` over `max_runs` runs that start within `time_budget`."""
    times: list[float] = []
    while len(times) < max_runs and sum(times) < time_budget:
        start_time = perf_counter()
        job()
        times.append(perf_counter() - start_time)
    return min(times)


def measure_command(
    command: Sequence[Any], timeout: float = 600, **environment: str
) -> Measurement | None:
    """Measure the wall time and peak memory of `command`; return None after `timeout` seconds."""
    launcher_command = [sys.executable, "-c", LAUNCHER, str(timeout), *map(str, command)]
    # An installed package has cached bytecode, as the peers do.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    process = subprocess.run(launcher_command, capture_output=True, text=True, env=environment)
    status, seconds, peak_rss = map(float, process.stdout.split())
    if seconds >= timeout:
        return None
    if status:
        raise RuntimeError(process.stderr)
    return Measurement(seconds, peak_rss / RSS_UNITS_PER_MEGABYTE)


def measure_call(
    job: Callable[[], Any], warm_up: Callable[[], Any], timeout: int
) -> Measurement | None:
    """Measure the best time and peak memory of `job` in a fork; None after `timeout` seconds."""
    reader, writer = os.pipe()
    if (child_pid := os.fork()) == 0:
        try:
            warm_up()
            signal.alarm(timeout)
            outcome: Any = measure_best_time(job, max_runs=20, time_budget=0.5)
        except Exception as error:
            outcome = RuntimeError(f"{type(error).__name__}: {error}")
        os.write(writer, pickle.dumps(outcome))
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        payload = pipe.read()
    peak_rss = os.wait4(child_pid, 0)[2].ru_maxrss
    if not payload:
        return None
    if isinstance(outcome := pickle.loads(payload), Exception):
        raise outcome
    return Measurement(outcome, peak_rss / RSS_UNITS_PER_MEGABYTE)


def generate_closes(asset_count: int, bar_count: int, listing_changes: int = 0) -> pd.DataFrame:
    """Generate one-factor closes. Half of `listing_changes` list late, and half delist."""
    rng = np.random.default_rng([asset_count, bar_count])
    log_returns = rng.normal(0, 0.015, (bar_count, asset_count)) + rng.normal(
        2e-4, 0.01, (bar_count, 1)
    )
    closes = 50 * np.exp(log_returns.cumsum(axis=0))
    for asset, bar in enumerate(rng.integers(10, bar_count - 10, listing_changes)):
        closes[slice(bar) if asset % 2 else slice(bar, None), asset] = np.nan
    dates = pd.bdate_range(end="2026-12-31", periods=bar_count, name="date")
    return pd.DataFrame(closes, dates, [f"S{asset}" for asset in range(asset_count)])


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
