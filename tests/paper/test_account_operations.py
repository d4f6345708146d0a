"""Operations on a local account: cash flows, renaming, rewinding, export and corrupt files."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markets import build_user_cerebro, make_random_prices
from paper_accounts import (
    dump_account,
    run_paper_command,
    run_step,
    slice_through_row,
)

from btfolio.errors import BtfolioError, SettingError
from btfolio.feeds import Prices
from btfolio.paper import (
    AccountError,
    LocalBroker,
    account_status,
    deposit,
    resume,
    rewind,
    sell_all,
    withdraw,
)
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, TCO, Blend, BuyAndHold

PRICES = make_random_prices(3, 40, opens=True, volatility=0.01)

RULES = [(CRP, {}), (CRP, dict(rebalance="yearly", band=0.5)), (BuyAndHold, {}), (Blend, {})]


def run_steps(account, rows, strategy=CRP, **params):
    for row in rows:
        run_step(account, slice_through_row(PRICES, row), strategy, **params)
    return account_status(account, fills=1000)


@pytest.mark.parametrize(("strategy", "params"), RULES)
@pytest.mark.parametrize("amount", [50_000, -30_000])
def test_deposits_and_withdrawals_are_traded_and_excluded_from_returns(
    tmp_path, strategy, params, amount
):
    account, reference_account = tmp_path / "a.db", tmp_path / "twin.db"
    previous_status = run_steps(account, range(10, 15), strategy, fill="close", **params)
    (deposit if amount > 0 else withdraw)(account, abs(amount))
    assert account_status(account)["wealth"] == pytest.approx(previous_status["wealth"])
    status = run_steps(account, range(15, 20), strategy, fill="close", **params)
    assert status["deposits"] == amount
    assert 0 <= status["cash"] < 0.02 * status["equity"]
    assert status["equity"] == pytest.approx(previous_status["equity"] + amount, rel=0.05)
    expected_wealth = run_steps(reference_account, range(10, 20), strategy, fill="close", **params)[
        "wealth"
    ]
    is_exact = not params
    assert status["wealth"] == pytest.approx(expected_wealth, rel=1e-9 if is_exact else 0.005)


def test_withdrawal_waits_for_closed_asset_and_is_undone_by_rewind(account):
    close = PRICES.close.copy()
    close.iloc[13:15, :2] = np.nan
    expected = (
        backtest(BuyAndHold, Prices(close), trade_from=close.index[11], fill="close").equity
        / 100_000
    )
    for row in range(10, 18):
        run_step(
            LocalBroker(account, coc=True, allow_missing=True),
            slice_through_row(Prices(close), row),
            BuyAndHold,
        )
        assert account_status(account)["cash"] >= 0
        assert bool(account_status(account)["withdrawal_pending"]) == (row in (14, 15))
        if row == 13:
            withdraw(account, 80_000)
    assert account_status(account)["deposits"] == pytest.approx(-80_000)
    rewind(account, close.index[13])
    assert account_status(account)["wealth"] == pytest.approx(expected.iloc[3])
    assert account_status(account)["withdrawal_pending"] == 80_000


def test_invalid_deposits_and_withdrawals_are_rejected(account):
    run_steps(account, [10, 11])
    for amount in (0, -5, np.nan, np.inf):
        with pytest.raises(SettingError, match="above 0"):
            deposit(account, amount)
    withdraw(account, 50_000)
    with pytest.raises(AccountError, match="sell-all"):
        withdraw(account, 45_000)
    with pytest.raises(AccountError, match="There is no account"):
        deposit(account.with_name("other.db"), 5)
    assert {path.name for path in account.parent.iterdir()} == {"account.db", "account.db.lock"}


def test_add_cash_deposits_once_despite_replays(account):
    class DepositingCRP(CRP):
        def next(self):
            if len(self) in (5, 13):
                self.broker.add_cash(1000)

    for row in range(10, 16):
        cerebro = build_user_cerebro(slice_through_row(PRICES, row))
        cerebro.broker = LocalBroker(account)
        if row == 15:
            cerebro.broker.add_cash(7)
        cerebro.addstrategy(DepositingCRP)
        cerebro.run()
    status = account_status(account)
    assert status["deposits"] == 1007
    assert cerebro.broker.getvalue() == status["equity"]


@pytest.mark.parametrize(("strategy", "params"), RULES)
def test_sell_all_liquidates_and_resume_reinvests(account, strategy, params):
    run_steps(account, [10, 11], strategy, **params)
    sell_all(account)
    status = run_steps(account, [12, 13, 14], strategy, **params)
    assert not status["positions"]
    assert status["paused"]
    assert status["cash"] == status["equity"]
    withdraw(account, status["cash"] - 1000)
    resume(account)
    status = run_steps(account, [15, 16, 17], strategy, **params)
    assert len(status["positions"]) == 3
    assert status["cash"] < 20
    assert status["backtest"]["start"] == "2020-01-22"


def test_asset_halted_during_sell_all_is_bought_when_trading_resumes(account):
    close = PRICES.close.copy()
    close.iloc[5:25, 0] = np.nan
    for row in range(18, 28):
        run_step(
            LocalBroker(account, allow_missing=True),
            slice_through_row(Prices(close), row),
            BuyAndHold,
        )
        if row in (20, 22):
            (sell_all if row == 20 else resume)(account)
    assert account_status(account)["weights"]["A0"] == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("strategy", [CWMR, TCO, BuyAndHold])
def test_rewound_account_matches_unmodified_account(tmp_path, strategy):
    account, reference_account = tmp_path / "a.db", tmp_path / "twin.db"
    run_steps(account, range(10, 16), strategy)
    deposit(account, 5)
    run_steps(account, [16, 19], strategy)
    original_dump = dump_account(account)
    assert "back from 2020-01-28 to 2020-01-17" in rewind(account, "2020-01-18", True)
    assert dump_account(tmp_path / "a.db.1.bak") == original_dump
    assert account_status(account)["date"] == "2020-01-17"
    status, expected = (
        run_steps(account, range(13, 22), strategy),
        run_steps(reference_account, range(10, 22), strategy),
    )
    assert [event["kind"] for event in status.pop("events")] == ["rewind"]
    assert status | {"events": [], "event_count": 0} == expected
    for date in ("2019", "2021"):
        with pytest.raises(AccountError, match="can go back to bars from 2020-01-15"):
            rewind(account, date)


def test_account_opens_from_initial_holdings(account):
    holdings = {"a0": 100, "A2": 50.5, "Cash": 1000}
    initial_equity = 1000 + PRICES.close.iloc[10] @ [100, 0, 50.5]
    for row in (10, 11, 12):
        run_step(LocalBroker(account, holdings=holdings), slice_through_row(PRICES, row), CRP)
    status = account_status(account)
    assert (
        status["starting_cash"] == pytest.approx(initial_equity) == status["history"]["2020-01-15"]
    )
    equity_at_open = 1000 + PRICES.open.iloc[11] @ [100, 0, 50.5]
    expected = equity_at_open * (PRICES.close / PRICES.open).iloc[11].mean()
    assert status["history"]["2020-01-16"] == pytest.approx(expected)
    assert status["backtest"]["wealth"] == pytest.approx(status["wealth"])
    with pytest.raises(AccountError, match="only a new one"):
        run_step(LocalBroker(account, holdings={"cash": 5}), slice_through_row(PRICES, 13), CRP)


def test_renamed_ticker_keeps_position_and_history(tmp_path):
    file, options = (
        tmp_path / "prices.csv",
        ["--commission", "A1@flat:2", "--benchmark", "A1:0.5,A0:0.5"],
    )
    PRICES.close.to_csv(file)
    for account in ("a.db", "twin.db"):
        account = tmp_path / account
        run_paper_command(
            "step",
            "--account",
            account,
            "--strategy",
            "tco",
            "--data",
            file,
            *options,
            "--end",
            "2020-01-15",
        )
        run_paper_command("step", "--account", account, "--end", "2020-01-22", "--catch-up")
    run_paper_command("step", "--account", account, "--catch-up")
    PRICES.close.rename(columns={"A1": "ZZ"}).sort_index(axis=1).to_csv(file)
    account = tmp_path / "a.db"
    assert "A1 is now ZZ" in run_paper_command("rename", "--account", account, "A1", "ZZ")
    assert run_paper_command("step", "--account", account, "--catch-up", "--json")["new_bars"] == 24
    status, reference_status = account_status(account, 1000), account_status(tmp_path / "twin.db")
    assert status["history"] == reference_status["history"]
    assert status["benchmark_wealth"] == reference_status["benchmark_wealth"]
    assert {fill["asset"] for fill in status["fills"]} == {"A0", "A2", "ZZ"}
    for names, message in ((("A1", "B"), "Unknown asset"), (("A0", "ZZ"), "not in the account")):
        with pytest.raises(BtfolioError, match=message):
            run_paper_command("rename", "--account", account, *names)


def test_export_writes_tables_consistent_with_status(account, tmp_path):
    prices = replace(
        PRICES, **{f: t.rename(columns={"A0": "=A0"}) for f, t in PRICES.tables().items()}
    )
    for row in range(10, 14):
        run_step(account, slice_through_row(prices, row), CRP)
    deposit(account, 500)
    run_paper_command("export", "--account", account, "--out", tmp_path / "out")
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "out").iterdir()}
    status, equity = account_status(account), tables["equity"]
    assert equity.wealth.iloc[-1] == pytest.approx(status["wealth"])
    np.testing.assert_allclose(
        tables["positions"].iloc[:, 1:].sum(axis=1) + equity.cash, equity.equity
    )
    assert tables["orders"].groupby("asset").filled.sum()["'=A0"] == pytest.approx(
        status["positions"]["=A0"]
    )
    assert list(tables["events"].amount) == [500]
    reopened_broker = LocalBroker(tmp_path / "b.db", holdings=tmp_path / "out/holdings.csv")
    run_step(reopened_broker, slice_through_row(prices, 13), CRP)
    assert reopened_broker.getvalue() == pytest.approx(status["equity"])


@pytest.mark.parametrize("end_offset", [0, 1, 50, -4096, -1000, -1])
def test_truncated_file_is_rejected(account, end_offset):
    run_steps(account, range(10, 30))
    account.write_bytes(truncated := account.read_bytes()[:end_offset])
    for operation in (account_status, lambda path: run_steps(path, [30])):
        with pytest.raises(AccountError, match=r"estore a copy|not a btfolio"):
            operation(account)
    assert account.read_bytes() == truncated


def test_file_with_zeroed_page_is_rejected(account):
    run_steps(account, range(10, 30))
    content = account.read_bytes()
    page = content.rindex(b"filled") // 4096 * 4096
    account.write_bytes(content[:page] + bytes(4096) + content[page + 4096 :])
    with pytest.raises(AccountError, match="estore a copy"):
        account_status(account)


def test_escape_codes_in_asset_name_are_printed_escaped(account, tmp_path):
    PRICES.close.rename(columns={"A0": "A\x1b]0;x\x07"}).to_csv(file := tmp_path / "prices.csv")
    output = run_paper_command("step", "--account", account, "--strategy", "crp", "--data", file)
    output += run_paper_command("status", "--account", account)
    assert "\x1b" not in output
    assert output.count(r"A\x1b]0;x\x07") == 3


def test_rewind_and_catch_up_repeat_owner_actions_on_their_dates(account, tmp_path):
    PRICES.close.to_csv(file := tmp_path / "prices.csv")
    actions = {
        11: lambda: deposit(account, 50_000),
        12: lambda: withdraw(account, 30_000),
        14: lambda: sell_all(account),
        16: lambda: resume(account),
    }
    options = "--account", account, "--strategy", "crp", "--data", file, "--end"
    for row in range(10, 19):
        run_paper_command("step", *options, PRICES.dates[row].date())
        actions.get(row, dict)()
    expected = account_status(account, 100)
    for row in (10, 12):
        assert "later action" in rewind(account, PRICES.dates[row])
        with pytest.raises(AccountError, match="Step with --catch-up"):
            run_paper_command("step", *options, PRICES.dates[18].date())
        run_paper_command("step", *options, PRICES.dates[18].date(), "--catch-up")
        status = account_status(account, 100)
        for key in ("equity", "deposits", "positions", "history", "fills"):
            assert status[key] == expected[key]


def test_deposit_by_strategy_is_not_doubled_by_rewind(account):
    class DepositingCRP(CRP):
        def next(self):
            if len(self) == 13:
                self.broker.add_cash(1000)

    run_steps(account, range(10, 14), DepositingCRP)
    rewind(account, PRICES.dates[10])
    assert run_steps(account, range(11, 14), DepositingCRP)["deposits"] == 1000


def test_withdrawal_that_cannot_be_repeated_alerts(account):
    run_steps(account, range(10, 13))
    withdraw(account, 80_000)
    rewind(account, PRICES.dates[11])
    withdraw(account, 50_000)
    step_result = run_step(account, slice_through_row(PRICES, 12), CRP)
    assert step_result.needs_attention
    assert "is not repeated" in step_result.notes[-1]


@pytest.mark.parametrize(("strategy", "params"), RULES)
@pytest.mark.parametrize("amount", [50_000, -30_000])
def test_open_orders_are_resized_after_cash_flow(account, strategy, params, amount):
    run_steps(account, range(10, 13), strategy, **params)
    (deposit if amount > 0 else withdraw)(account, abs(amount))
    actual = account_status(account)["open_orders"]
    expected = run_steps(account, [12], strategy, **params)["open_orders"]
    assert [order["shares"] * amount > 0 for order in actual] == [True] * 3
    assert [o["shares"] for o in actual] == pytest.approx([o["shares"] for o in expected])
    assert "Open orders (estimates" in run_paper_command("status", "--account", account)


def test_rename_keeps_position_of_member(account, tmp_path):
    PRICES.close.to_csv(file := tmp_path / "prices.csv")
    members = pd.DataFrame({"ticker": PRICES.assets, "start": "2019-01-01", "end": None})
    members.to_csv(members_file := tmp_path / "members.csv", index=False)
    options = "--strategy", "market", "--data", file, "--members", members_file
    for day in ("2020-01-15", "2020-01-16"):
        run_paper_command("step", "--account", account, *options, "--end", day)
    shares = account_status(account)["positions"]["A1"]
    (close := PRICES.close.rename(columns={"A1": "ZZ"})).to_csv(file)
    run_paper_command("rename", "--account", account, "A1", "ZZ")
    with pytest.raises(AccountError, match="members still names A1"):
        run_step(account, Prices(close), BuyAndHold, members=members)
    run_paper_command("step", "--account", account, "--catch-up", "--end", "2020-01-22")
    assert account_status(account)["positions"]["ZZ"] == shares
