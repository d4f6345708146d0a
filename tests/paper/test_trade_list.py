"""`btfolio orders`, and the file of holdings that it reads."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from markets import make_random_prices

from btfolio.cli.commands import program
from btfolio.core.booking import EQUITY
from btfolio.errors import BtfolioError
from btfolio.feeds import load_prices
from btfolio.feeds.holdings import load_holdings
from btfolio.paper import orders_for
from btfolio.research import backtest
from btfolio.research.run import Run
from btfolio.strategies import CRP

PRICES = make_random_prices(3, 300)
HOLDINGS = {"A0": 1200.5, "A2": 30, "cash": 2500}


def run_orders_command(*arguments):
    result = CliRunner().invoke(program, ["orders", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def compute_shares_after(trade_list, holdings=HOLDINGS):
    shares = pd.Series(holdings).reindex(PRICES.assets, fill_value=0.0)
    return shares.add(trade_list.orders.set_index("asset").shares, fill_value=0.0)


@pytest.mark.parametrize("strategy", ["crp", "cwmr", "olmar", "min-variance"])
def test_orders_reach_last_backtest_target_after_costs(strategy):
    trade_list, closes = orders_for(strategy, PRICES, HOLDINGS, cost_bps=25), PRICES.close.iloc[-1]
    market_values = compute_shares_after(trade_list) * closes
    np.testing.assert_allclose(
        market_values / market_values.sum(), backtest(strategy, PRICES).weights.iloc[-1], atol=1e-9
    )
    fees = 0.0025 * (trade_list.orders.shares.abs() * trade_list.orders.price).sum()
    assert (
        market_values.sum() + fees
        == pytest.approx(2500 + closes @ [1200.5, 0, 30])
        == trade_list.equity
    )
    assert trade_list.orders.fee.sum() == pytest.approx(fees)
    assert list(trade_list.orders.shares > 0) == sorted(trade_list.orders.shares > 0)


def test_cost_aware_rule_starts_from_given_holdings():
    assert orders_for("tco", PRICES, HOLDINGS | {"cash": 0}, cost_bps=2000).orders.empty
    assert not orders_for("tco", PRICES, HOLDINGS | {"cash": 0}, cost_bps=1).orders.empty


def test_orders_respect_lot_size_and_max_weight():
    trade_list = orders_for(
        "cwmr", PRICES, HOLDINGS | {"A0": 1200}, lot=1, max_weight=0.4, commission="ibkr"
    )
    shares = compute_shares_after(trade_list, HOLDINGS | {"A0": 1200})
    assert (shares % 1 == 0).all()
    assert trade_list.cash_after > 0
    assert (shares * PRICES.close.iloc[-1]).max() <= 0.4 * trade_list.equity


def test_orders_use_as_traded_shares_despite_later_split():
    days = pd.bdate_range("2024-01-01", periods=6)
    raw = pd.DataFrame({"close": [100, 101, 102, 100, 25.5, 25], "split": [1, 1, 1, 1, 4, 1]}, days)
    trade_list = orders_for("crp", load_prices({"A": raw}, end=days[3]), {"A": 10, "cash": 500})
    assert (
        trade_list.equity,
        trade_list.orders.shares[0],
        trade_list.orders.price[0],
    ) == pytest.approx((1500, 5, 100))


def test_synthetic_bond_is_held_as_cash():
    trade_list = orders_for("q-learning", "wmt", {"cash": 1000})
    assert "bond" not in set(trade_list.orders.asset)
    assert trade_list.cash_after + trade_list.orders.value.sum() == pytest.approx(1000)


def test_orders_command_prints_and_writes_trade_list(tmp_path):
    PRICES.close.to_csv(prices := tmp_path / "prices.csv")
    (holdings_file := tmp_path / "held.csv").write_text(
        "asset,shares\nA0,1200.5\nA2,30\ncash,2500\n"
    )
    options = "--strategy", "crp", "--data", prices, "--holdings", holdings_file
    payload = run_orders_command(*options, "--json", "--out", tmp_path / "orders.csv")
    expected = orders_for("crp", PRICES, HOLDINGS).orders
    assert [order["shares"] for order in payload["orders"]] == pytest.approx(list(expected.shares))
    assert list(pd.read_csv(tmp_path / "orders.csv").asset) == list(expected.asset)
    assert "not today's orders" in (output := run_orders_command(*options))
    assert "sell" in output
    for extra, message in [
        (("--out", holdings_file), "it is an input"),
        (("--cash", 5), "leave out cash"),
    ]:
        with pytest.raises(BtfolioError, match=message):
            run_orders_command(*options, *extra)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "text",
    [
        'Positions\n\nSymbol,Name,Qty\na0,First,"1,200.50"\n,,\nA2,,30\nCASH,,"$2,500.00"\n',
        "\ufeffTicker;Shares\r\nA0;1.200,5\r\nA2;10\r\nA2;20\r\nCash;2500\r\nAs of today\r\n",
        "A0\t1200.5\nA1\t0\nGONE\t0\nA2\t30\ncash\t2500\nTotal\t3730.5",
    ],
)
def test_load_holdings_parses_common_file_formats(tmp_path, text):
    (file := tmp_path / "held.csv").write_bytes(text.encode())
    holdings = load_holdings(file)
    assert (*holdings.get_shares(PRICES.assets), holdings.cash) == (1200.5, 0, 30, 2500)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asset,weight\nA0,0.5\n", "headers asset and shares"),
        ("asset,shares\nA0,5\n", "row for the cash"),
        ("asset,shares\nA0,-5\ncash,1\n", "short"),
        ("asset,shares\nA0,five\ncash,1\n", "A0,five"),
        ("asset,shares\nA0,\ncash,1\n", "A0,"),
        ("asset,shares\nA0,1,200\ncash,1\n", "more cells"),
        ("asset,shares\nA9,5\ncash,1\n", "Unknown asset 'A9'"),
        ("asset,shares\ncash,0\n", "total value of 0"),
    ],
)
def test_invalid_holdings_are_rejected(tmp_path, text, message):
    (file := tmp_path / "held.csv").write_text(text)
    with pytest.raises(BtfolioError, match=message):
        orders_for("crp", PRICES, file)


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [("market", {}), ("kelly", {}), ("tco", {}), ("blend", {}), ("crp", {"rebalance": "monthly"})],
)
@pytest.mark.parametrize("row", [283, 290])  # 283 begins a month
def test_orders_for_backtest_holdings_equal_its_next_trades(strategy, settings, row):
    """The sleeves of a blend are summed again after their fees, so it is exact only without any."""
    settings = settings | {"cost_bps": 0 if strategy == "blend" else 10, "fill": "close"}
    run = Run.from_options(strategy, PRICES, **settings)
    ledger, closes = run.book_trades(run.compute_decisions()), PRICES.close.iloc[row].to_numpy()
    shares, next_shares = ledger.get_holdings(0)[row : row + 2]
    cash = max(ledger.journal[row, EQUITY] - shares @ closes, 0)
    holdings = dict(zip(PRICES.assets, shares.clip(0), strict=True)) | {"cash": cash}
    trade_list = orders_for(strategy, PRICES.between(end=PRICES.dates[row]), holdings, **settings)
    actual = compute_shares_after(trade_list, holdings)
    np.testing.assert_allclose(actual * closes, next_shares * closes, atol=0.01)


def test_rebalance_now_trades_off_schedule():
    assert "--rebalance-now" in orders_for("market", PRICES, HOLDINGS).notes[-1]
    trade_list = orders_for("market", PRICES, HOLDINGS, rebalance_now=True)
    values = compute_shares_after(trade_list) * PRICES.close.iloc[-1]
    np.testing.assert_allclose(values, trade_list.equity / 3)


def test_strategy_that_needs_cerebro_keeps_its_schedule():
    class CerebroCRP(CRP):
        requires_cerebro = True

    for row, order_count in ((283, 3), (290, 0)):
        prices = PRICES.between(end=PRICES.dates[row])
        assert (
            len(orders_for(CerebroCRP, prices, HOLDINGS, rebalance="monthly").orders) == order_count
        )
