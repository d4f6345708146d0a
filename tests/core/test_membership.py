"""A point-in-time universe."""

import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_members
from btfolio.research import backtest, compare, sweep
from btfolio.strategies import CRP, PortfolioStrategy

PRICES = make_random_prices(4, 60, opens=True)
MEMBERS_CSV = """ticker,start_date,end_date
A0,2015-03-23,
A1,2020-01-20,2020-02-14
A2,2001-01-01,2020-01-15
A2,2020-03-02,
GONE,2019-01-01,2020-02-01
"""


@pytest.fixture
def members(tmp_path):
    (path := tmp_path / "members.csv").write_text(MEMBERS_CSV)
    return path


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(("fill", "sold_on"), [("close", "2020-02-14"), ("open", "2020-02-17")])
def test_removed_member_is_sold_at_quoted_price_off_schedule(members, path, fill, sold_on):
    result = backtest("crp", PRICES, members=members, rebalance="monthly", fill=fill, **path)
    trades = result.trades.query("asset == 'A1'")
    assert str(trades.decision_date.iloc[0].date()) == "2020-02-03"
    assert trades.price.iloc[-1] == getattr(PRICES, fill).at[sold_on, "A1"]
    assert trades.shares.sum() == pytest.approx(0, abs=1e-9)
    assert "A3" not in set(result.trades.asset)
    assert [note.split(": ")[1][:4] for note in result.notes] == ["GONE", "A3."]


def test_added_member_has_full_price_history(members):
    prices_by_date = {}

    class PriceRecorder(PortfolioStrategy):
        def decide(self, prices, context):
            prices_by_date[str(context.time.date())] = pd.DataFrame(
                prices, context.times, context.assets
            )

    backtest(PriceRecorder, PRICES, members=members)
    np.testing.assert_array_equal(prices_by_date["2020-03-24"], PRICES.close[["A0", "A2"]])


def test_benchmark_user_cerebro_and_compare_apply_membership(members):
    expected = backtest(CRP, PRICES, members=members)
    market = backtest("market", PRICES, members=members)
    assert expected.summary()["market_wealth"] == pytest.approx(market.wealth)
    strategy = run_strategy(build_user_cerebro(PRICES), CRP, members=members)
    assert_same_curve(strategy.analyzers.wealth.equity, expected.equity)
    table = compare("crp,market", PRICES, members=members).set_index("label")
    assert table.wealth["crp"] == expected.wealth


def test_sweep_reruns_after_members_file_changes(members, tmp_path):
    def get_sweep_wealth():
        return sweep("crp", PRICES, {"band": [0]}, members=members, out=tmp_path / "out").wealth[0]

    previous_wealth = get_sweep_wealth()
    members.write_text(MEMBERS_CSV + "A3,2020-01-01,\n")
    assert get_sweep_wealth() == backtest("crp", PRICES, members=members).wealth != previous_wealth


@pytest.mark.parametrize(
    "text",
    [
        MEMBERS_CSV.replace(",", ";").replace("\n", "\r\n\r\n"),
        "\ufeffIndex members\n\n"
        + MEMBERS_CSV.replace("ticker,start_date,end_date", "Symbol,From,To"),
        MEMBERS_CSV.lower().replace(",\n", ",N/A\n") + "Source: my broker\n",
        "End Date\tTicker\tStart Date\n\tA0\t23/03/2015\n14/02/2020\tA1\t20/01/2020\n"
        "15/01/2020\tA2\t01/01/2001\n\tA2\t02/03/2020\n",
    ],
)
def test_members_file_formats_give_same_wealth(members, text):
    expected = backtest("crp", PRICES, members=members).wealth
    members.write_text(text, encoding="utf-8")
    assert backtest("crp", PRICES, members=members).wealth == expected


def test_members_frame_with_missing_dates_matches_file(members):
    frame = pd.read_csv(members, parse_dates=["start_date", "end_date"])
    for table in (frame, frame.set_index("ticker")):
        np.testing.assert_array_equal(load_members(table).ends, load_members(members).ends)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ticker,start_date\nA0,2020-01-01\n", "needs the column headers"),
        ("ticker,start_date,end_date\n", "no members"),
        ("ticker,start_date,end_date\nA0,2020-01-01,soon\n", "A0 has 'soon'"),
        ("ticker,start_date,end_date\nA0,2020-03-01,2020-01-01\n", "A0 ends on 2020-01-01, before"),
        ("ticker,start_date,end_date\n,2020-03-01,\n", "no ticker"),
        ("ticker,start_date,end_date\nA0,01/02/2020,03/04/2020\n", "date.order"),
        ("ticker,start_date,end_date\nKO,2020-01-01,\n", "none of the assets"),
    ],
)
def test_invalid_members_file_is_rejected(members, text, message):
    members.write_text(text)
    with pytest.raises(DataError, match=f"members.csv.*{message}"):
        backtest("crp", PRICES, members=members)


def test_period_without_members_is_rejected(members):
    members.write_text("ticker,start_date,end_date\nA0,2001-01-01,2002-01-01\n")
    with pytest.raises(SettingError, match="No asset is both priced and a member"):
        backtest("crp", PRICES, members=members)
