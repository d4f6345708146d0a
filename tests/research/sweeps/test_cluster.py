"""Sweeps on a real Dask scheduler with two worker processes, all on loopback."""

import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from markets import make_random_prices

from btfolio import progress
from btfolio.errors import SettingError
from btfolio.research import sweep
from btfolio.research.sweeps import cluster
from btfolio.strategies import CWMR

distributed = pytest.importorskip("distributed")

PRICES = make_random_prices(opens=True)
SLOW_RULE_SOURCE = """
import os, time
from btfolio.strategies import PortfolioStrategy

with open({log!r}, "a") as log:
    print(os.getpid(), file=log)

class Slow(PortfolioStrategy):
    params = dict(share=0.1)

    def decide(self, prices):
        if len(prices) == 1:
            time.sleep(0.02)
        return [self.p.share, 0.1, 0, 0]
"""
LIQUID_RULE_SOURCE = """
from btfolio.strategies import PortfolioStrategy

class Liquid(PortfolioStrategy):
    params = dict(share=0.1)

    def decide(self, prices, context):
        activity = (context.high[-1] - context.low[-1]) * context.volume[-1]
        return self.p.share * activity / activity.sum()
"""


@contextmanager
def start_scheduler():
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        scheduler_port=0,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as local_cluster:
        yield local_cluster


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    with start_scheduler() as local_cluster:
        address = local_cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=1"]
        command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0"]
        command += [f"--local-directory={tmp_path_factory.mktemp('dask')}"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local_cluster.wait_for_workers(2, timeout=120)
            yield address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def assert_same_rows(actual, expected):
    """Compare rows within a tolerance: cached and recompiled kernels may round differently."""
    for actual_row, expected_row in zip(actual.rows, expected.rows, strict=True):
        assert actual_row == {
            key: pytest.approx(value, rel=1e-9, abs=1e-12) if isinstance(value, float) else value
            for key, value in expected_row.items()
        }


def test_workers_receive_all_price_fields_and_members(dask_cluster, tmp_path):
    (tmp_path / "liquid.py").write_text(LIQUID_RULE_SOURCE)
    members = pd.DataFrame({"ticker": ["A0", "A2"], "start_date": "2020", "end_date": None})
    arguments = str(tmp_path / "liquid.py"), PRICES, {"share": [0.5, 1]}
    assert_same_rows(
        sweep(*arguments, members=members, scheduler=dask_cluster[0]),
        sweep(*arguments, members=members),
    )


def test_cluster_rows_match_local_sweep(dask_cluster, tmp_path):
    grid = {"eps": [-1, -0.1, 0], "phi": [2, -1], "commission": ["ibkr", "flat:1"], "seed": [0, 1]}
    cluster_table = sweep(
        "cwmr", PRICES, grid, sample=True, scheduler=dask_cluster[0], out=tmp_path
    )
    assert (
        "Resumed: 12 rows" in sweep("cwmr", PRICES, grid, sample=True, out=tmp_path).page.notes[-1]
    )
    assert_same_rows(cluster_table, sweep("cwmr", PRICES, grid, sample=True))


def test_worker_version_mismatch_raises(dask_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "compute_package_digest", lambda: "older")
    with pytest.raises(SettingError, match="another version of btfolio"):
        sweep("cwmr", PRICES, {"eps": [0]}, scheduler=dask_cluster[0])


def test_non_importable_strategy_class_raises(dask_cluster):
    class Local(CWMR):
        pass

    with pytest.raises(SettingError, match="file of its own"):
        sweep(Local, PRICES, {"eps": [0]}, scheduler=dask_cluster[0])


def test_sweep_completes_after_worker_is_killed(dask_cluster, tmp_path):
    address, workers = dask_cluster
    log_path, rule_path = tmp_path / "unpacked", tmp_path / "rule.py"
    rule_path.write_text(SLOW_RULE_SOURCE.format(log=str(log_path)))
    grid, completed_steps = {"share": [share / 100 for share in range(80)]}, []

    def count_deserializations(worker):
        return log_path.read_text().split().count(str(worker.pid))

    @contextmanager
    def kill_worker_on_progress(label, total):
        def advance(steps):
            if (
                workers[0].poll() is None
                and sum(completed_steps) >= 10
                and all(map(count_deserializations, workers))
            ):
                workers[0].kill()
                workers[0].wait()
            completed_steps.append(steps)

        yield advance

    with progress.use_display(kill_worker_on_progress):
        cluster_table = sweep(str(rule_path), PRICES, grid, scheduler=address)
    assert workers[0].poll() is not None
    assert [count_deserializations(worker) for worker in workers] == [1, 1]
    assert cluster_table.error.isna().all()
    assert_same_rows(cluster_table, sweep(str(rule_path), PRICES, grid, workers=4))


def test_scheduler_without_workers_or_unreachable_raises(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.2)
    with start_scheduler() as local_cluster:
        address = local_cluster.scheduler_address
        with pytest.raises(SettingError, match="has no workers"):
            sweep("cwmr", PRICES, {"eps": [0]}, scheduler=address)
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SettingError, match="Cannot connect to a Dask scheduler"):
        sweep("cwmr", PRICES, {"eps": [0]}, scheduler=address)
