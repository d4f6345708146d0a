"""Helpers that step a paper account, in this process or in a child that is killed mid-step."""

import asyncio
import json
import os
import re
import signal
import sqlite3
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
import requests
from click.testing import CliRunner
from ib_async import Client

from btfolio.cli.commands import program
from btfolio.feeds import add_feeds
from btfolio.paper import LocalBroker, account_status
from btfolio.paper.broker import BROKERS
from btfolio.research import backtest
from btfolio.strategies import CWMR

STORED_ACCOUNT_DIRECTORY = Path(__file__).with_name("paper") / "accounts"


def slice_through_row(prices, row):
    return prices.between(end=prices.dates[row])


def run_step(broker, prices, strategy=CWMR, **params):
    """Run one step in a new Cerebro. `broker` may be the path of a local account."""
    cerebro = bt.Cerebro(stdstats=False)
    cerebro.broker = broker if isinstance(broker, bt.BrokerBase) else LocalBroker(broker)
    add_feeds(cerebro, prices)
    cerebro.addstrategy(strategy, **params)
    cerebro.run()
    return cerebro.broker.step


def run_paper_command(*arguments, status=0):
    """Run the `paper` command, assert its exit `status` and return its output. Errors propagate."""
    arguments = ["paper", *map(str, arguments)]
    result = CliRunner().invoke(program, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def make_venue_broker(venue, account, **settings):
    return BROKERS[venue.kind](account, **{"wait": 10} | venue.settings | settings)


def dump_account(path):
    """Return an SQL dump of the account, without its address, order prefix and failed steps."""
    with closing(sqlite3.connect(path)) as database:
        lines = database.iterdump()
        text = "\n".join(line for line in lines if not re.search("'(address|stopped)'", line))
        prefix = database.execute("SELECT value FROM state WHERE key = 'order_prefix'").fetchone()
    return text.replace(json.loads(prefix[0]), "")


def start_child(task):
    if pid := os.fork():
        return pid
    try:
        asyncio.set_event_loop(asyncio.new_event_loop())  # do not share the parent's descriptors
        task()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait_for_exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run_and_kill_at(point, task):
    """Run `task` in a child that gets SIGKILL at write or request number `point`.

    Return False if it finishes before that.
    """
    events = []

    def record_event(kind):
        if kind.startswith(("SELECT", "PRAGMA")) or events[-1:] == [kind]:
            return
        events.append(kind)
        if len(events) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def run_instrumented():
        connect, request = sqlite3.connect, requests.Session.request

        def traced_connect(*arguments, **settings):
            database = connect(*arguments, **settings)
            database.set_trace_callback(lambda statement: record_event(statement[:18]))
            return database

        def traced_request(session, method, url, **settings):
            record_event(f"{method} {len(events)}" if method != "GET" else method)
            return request(session, method, url, **settings)

        def traced_send(client, *fields, **settings):
            record_event(f"order {len(events)}" if fields[0] in (3, 4) else "request")
            return send(client, *fields, **settings)

        send, Client.send = Client.send, traced_send
        sqlite3.connect, requests.Session.request = traced_connect, traced_request
        task()

    code = wait_for_exit_code(start_child(run_instrumented))
    assert code in (0, -signal.SIGKILL)
    return code != 0


def assert_matches_backtest(account, prices, first_row, strategy, **params):
    result = backtest(
        strategy, prices, trade_from=prices.dates[first_row + 1], cost_bps=10, **params
    )
    history = list(account_status(account)["history"].values())
    np.testing.assert_allclose(history, result.equity, rtol=1e-9)


def scale_first_asset(prices, rows, factor, fields=("close", "open")):
    scale = pd.DataFrame(1.0, prices.dates, prices.assets)
    scale.iloc[rows, 0] = factor
    return replace(prices, **{field: getattr(prices, field) * scale for field in fields})


def read_equity_history(account):
    return list(account_status(account)["history"].values())


def assert_equal_weights(venue, assets=("A0", "A1", "A2", "A3")):
    """Assert equal weights, allowing for the cash left by whole shares and limit prices."""
    weights = {symbol: weight for symbol, weight in venue.get_weights().items() if weight}
    expected = dict.fromkeys(assets, 1 / len(assets))
    assert weights == pytest.approx(expected, abs=1e-4 if venue.has_fractions else 0.012)


def assert_account_matches_venue(venue, account):
    status = account_status(account)
    assert status["cash"] == pytest.approx(float(venue.cash), abs=1e-4)
    assert status["positions"] == pytest.approx(
        {s: float(n) for s, n in venue.positions.items() if n}
    )


def rescale_asset(prices, asset, factor):
    scale = pd.Series(1.0, prices.assets).mask(lambda series: series.index == asset, factor)
    return replace(prices, close=prices.close * scale, open=prices.open * scale)
