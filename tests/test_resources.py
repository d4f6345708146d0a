"""Core and memory limits, process start methods, progress reporting and SIGINT."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import psutil
import pytest
from markets import make_random_prices
from threadpoolctl import threadpool_info

from btfolio import progress, resources
from btfolio.errors import SettingError
from btfolio.research import backtest, compare, sweep
from btfolio.strategies import CRP

PROGRAM = [sys.executable, "-m", "btfolio"]
RULES_SOURCE = """
import os
from pathlib import Path
import numpy as np
from btfolio.strategies import CWMR

def mix_with_uniform(target, share):
    return share * target + (1 - share) / len(target)

class Tilted(CWMR):
    params = dict(share=0.5)

    def decide(self, prices):
        if len(prices) == 2:
            Path(f"{os.getpid()}.pid").touch()
        return mix_with_uniform(super().decide(prices), self.p.share)
"""
SWEEP_SOURCE = """
import multiprocessing
from btfolio.research import sweep
multiprocessing.set_start_method("spawn")
with open("started", "a") as file:
    file.write("x")
grid = {{"share": [0.1, 0.4, 0.7, 1.0], "eps": [-1, 0]}}
parallel_table = sweep({0}, "djia", grid, workers=2)
assert len(list(Path().glob("*.pid"))) > 1
assert parallel_table.error.isna().all()
assert parallel_table.equals(sweep({0}, "djia", grid, workers=1))
"""
INFINITE_LOOP_SOURCE = """
from btfolio.compiled import kernel
from btfolio.strategies import PortfolioStrategy

@kernel
def spin(x):
    while x > 0:
        x = 3.7 * x * (1 - x)
    return x

class Endless(PortfolioStrategy):
    def decide(self, prices):
        spin(0.0)
        print("spinning", flush=True)
        spin(0.5)
"""


@pytest.mark.parametrize("strategy", ["Tilted", "'rules.py:Tilted'"])
def test_sweep_runs_numpy_rule_in_spawned_processes_without_main_guard(tmp_path, strategy):
    (tmp_path / "rules.py").write_text(RULES_SOURCE)
    (tmp_path / "script.py").write_text(RULES_SOURCE + SWEEP_SOURCE.format(strategy))
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert (tmp_path / "started").read_text() == "x"


def test_workers_limits_threads_of_rules_and_libraries(monkeypatch):
    import_module("sklearn")  # loads OpenMP, whose thread limit is thread-local
    observations = []

    class ThreadRecorder(CRP):
        def learn(self, bars, weights, hold):
            threads = resources.in_threads(lambda _: threading.get_ident(), range(9), True)
            libraries = max(library["num_threads"] for library in threadpool_info())
            observations.append((set(threads) == {threading.get_ident()}, libraries))
            super().learn(bars, weights, hold)

    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    compare([ThreadRecorder, "market"], make_random_prices(), workers=2)
    assert (True, 1) in observations
    assert max(libraries for _, libraries in observations) <= 2
    observations.clear()
    sweep(ThreadRecorder, make_random_prices(), {"band": [0, 0.1]}, workers=1)
    assert set(observations) == {(True, 1)}


@pytest.mark.parametrize("strategy", ["anticor", "anticor2", "adaptive-ons", "up"])
def test_thread_count_does_not_change_weights(strategy):
    prices = make_random_prices(80, 90)
    with resources.limit_cores(1):
        expected = backtest(strategy, prices).weights
    with resources.use_core_count(3):
        assert backtest(strategy, prices).weights.to_numpy() == pytest.approx(
            expected.to_numpy(), abs=1e-14
        )


@pytest.mark.parametrize("strategy", ["ons", "adaptive-ons", "min-variance"])
def test_job_exceeding_free_memory_is_rejected(monkeypatch, strategy):
    low_memory = psutil.virtual_memory()._replace(available=10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: low_memory)
    settings = {"window": 3} if strategy == "min-variance" else {}
    with pytest.raises(SettingError, match=r"on 3,000 assets needs about .* 0.1 GB is free"):
        backtest(strategy, make_random_prices(3000, 8), **settings)


def test_training_reports_progress():
    steps = {}
    with progress.use_display(lambda label, total: nullcontext(steps.setdefault(label, []).append)):
        backtest("linear-q", passes=7)
    assert steps["Training linear-q"] == [1] * 7


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_sigint_aborts_command_in_compiled_loop(tmp_path):
    Path(tmp_path, "endless.py").write_text(INFINITE_LOOP_SOURCE)
    command = [*PROGRAM, "--strategy", "endless.py", "--data", "djia"]
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            assert process.stdout.readline() == "spinning\n"
            process.send_signal(signal.SIGINT)
            assert "Aborted" in process.communicate(timeout=60)[1]
            assert process.returncode
        finally:
            process.kill()
