"""The schedules that are due on a period's last bar, and `once`, in every engine and study."""

from datetime import date, datetime

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    get_asset_frame,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.backtrader_adapter.executor import get_executor
from btfolio.core.calendar import REAL_DATES
from btfolio.errors import RuleError, SettingError
from btfolio.feeds import Prices, add_feeds
from btfolio.research import backtest, check_look_ahead, compare, sweep, walk_forward
from btfolio.strategies import CRP, CWMR, TCO, PortfolioStrategy

PANDAS_PERIODS = {"week-end": "W", "month-end": "M", "quarter-end": "Q", "year-end": "Y"}
HOLIDAY = pd.Timestamp("2020-01-31")
COMPLETE_PRICES = make_random_prices(3, 70, opens=True)
PRICES = Prices(**{name: table.drop(HOLIDAY) for name, table in COMPLETE_PRICES.tables().items()})
DUE_DATES = ["2020-01-01", "2020-01-30", "2020-02-28", "2020-03-31"]


class ContextRule(PortfolioStrategy):
    def decide(self, prices, context):
        return prices[-1] / prices[-1].sum() if context.due else None


class LiveFrame(bt.feeds.PandasData):
    def islive(self):
        return True

    def start(self):
        super().start()
        self.put_notification(self.LIVE)


def list_rebalance_dates(targets, dates):
    return list(dates[targets.rebalance[: len(dates)]].strftime("%Y-%m-%d"))


def run_live(calendar, **params):
    cerebro = bt.Cerebro(stdstats=False)
    for asset in PRICES.assets:
        cerebro.adddata(LiveFrame(dataname=get_asset_frame(PRICES, asset)), name=asset)
    if calendar is not None:
        cerebro.addcalendar(calendar)
    cerebro.addstrategy(CRP, **params)
    targets = get_executor(cerebro.run()[0]).rule_runner.targets
    return list_rebalance_dates(targets, PRICES.dates)


@pytest.mark.parametrize(("schedule", "period"), PANDAS_PERIODS.items())
def test_period_end_is_due_on_the_last_bar_of_each_pandas_period(schedule, period):
    prices = make_irregular_prices(1, bars=500, with_listing_changes=False)
    targets = backtest(CRP, prices, rebalance=schedule).decisions.targets
    expected = ~prices.dates.to_period(period).duplicated(keep="last")
    expected[0] = True
    np.testing.assert_array_equal(targets.rebalance[: len(expected) - 1], expected[:-1])


def test_month_end_on_nominal_dates_precedes_monthly_by_one_bar():
    ends, starts = (
        np.flatnonzero(backtest(CRP, "djia", rebalance=schedule).decisions.targets.rebalance)[1:]
        for schedule in ("month-end", "monthly")
    )
    np.testing.assert_array_equal(ends[: len(starts)] + 1, starts)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2020-02-27", "2020-02-28"], "2020-03-02"),
        (["2020-02-23", "2020-02-24", "2020-02-28"], "2020-02-29"),
        (["2020-02-14", "2020-02-21"], "2020-02-28"),
        (["2020-07-31", "2020-08-31"], "2020-09-30"),
        (["2020-02-27 10:00", "2020-02-27 16:00", "2020-02-28 10:00"], "2020-02-28 16:00"),
        (["2020-02-27 16:00", "2020-02-28 10:00", "2020-02-28 16:00"], "2020-03-02"),
    ],
)
def test_predict_next_time_continues_the_spacing(times, expected):
    assert REAL_DATES.predict_next_time(np.array(times, "M8[us]")) == np.datetime64(expected)


@pytest.mark.parametrize("strategy", [CWMR, TCO, ContextRule, "blend"])
@pytest.mark.parametrize("schedule", ["month-end", "once"])
def test_engines_agree(strategy, schedule):
    prices = make_irregular_prices(2, bars=110)
    array, *cerebro_results = (
        backtest(strategy, prices, rebalance=schedule, cost_bps=10, **engine)
        for engine in ENGINE_OPTIONS
    )
    for result in cerebro_results:
        assert_same_curve(result.equity, array.equity)


@pytest.mark.parametrize("strategy", [CWMR, TCO, ContextRule])
@pytest.mark.parametrize("feeds", ["btfolio", "frames", "frames with NaN"])
def test_feeds_that_are_not_preloaded_match_the_backtest(strategy, feeds):
    if feeds == "btfolio":
        add_feeds(cerebro := bt.Cerebro(preload=False, stdstats=False), PRICES)
        cerebro.broker.setcash(100_000)
    else:
        cerebro = bt.Cerebro(preload=False, stdstats=False)
        cerebro.broker.setcash(100_000)
        for asset in PRICES.assets:
            frame = get_asset_frame(PRICES, asset)
            frame = frame if feeds == "frames" else frame.reindex(COMPLETE_PRICES.dates)
            cerebro.adddata(bt.feeds.PandasData(dataname=frame), name=asset)
    streamed = run_strategy(cerebro, strategy, rebalance="month-end")
    expected = backtest(strategy, PRICES, rebalance="month-end")
    targets = get_executor(streamed).rule_runner.targets
    assert list_rebalance_dates(targets, PRICES.dates) == list_rebalance_dates(
        expected.decisions.targets, PRICES.dates
    )
    assert cerebro.broker.getvalue() == pytest.approx(expected.equity.iloc[-1], rel=1e-9)


@pytest.mark.parametrize("holiday", [date(2020, 1, 31), datetime(2020, 1, 31)])
def test_live_feeds_take_the_month_end_from_the_calendar_of_cerebro(holiday):
    assert run_live(bt.TradingCalendar(holidays=[holiday]), rebalance="month-end") == DUE_DATES


def test_live_feeds_rebalance_on_the_next_bar_after_an_unlisted_holiday():
    dates = run_live(bt.TradingCalendar(), rebalance="month-end")
    assert dates == ["2020-01-01", "2020-02-03", *DUE_DATES[2:]]


@pytest.mark.parametrize("params", [{"rebalance": "month-end"}, {"resample": "weekly"}])
def test_live_feeds_without_a_calendar_are_rejected(params):
    with pytest.raises(SettingError, match=r"cerebro\.addcalendar"):
        run_live(None, **params)


def test_feeds_with_exactbars_need_a_calendar():
    def run_with(calendar):
        cerebro = build_user_cerebro(PRICES.select(["A0"]), exactbars=1, stdstats=False)
        cerebro.addcalendar(calendar)
        cerebro.addstrategy(CRP, rebalance="month-end")
        return get_executor(cerebro.run()[0]).rule_runner.targets

    with pytest.raises(SettingError, match=r"cerebro\.addcalendar"):
        run_with(None)
    targets = run_with(bt.TradingCalendar(holidays=[HOLIDAY.date()]))
    assert list_rebalance_dates(targets, PRICES.dates) == DUE_DATES


def test_once_holds_the_first_purchase():
    result = backtest(CRP, PRICES, rebalance="once", weights="A0:0.6,A1:0.4", fill="close")
    expected = (PRICES.close / PRICES.close.iloc[0]) @ [0.6, 0.4, 0]
    np.testing.assert_allclose(result.equity / result.equity.iloc[0], expected, rtol=1e-9)


@pytest.mark.parametrize("engine", ENGINE_OPTIONS)
def test_once_waits_for_the_first_target(engine):
    class Late(PortfolioStrategy):
        def decide(self, prices):
            return prices[-1] / prices[-1].sum() if len(prices) > 40 else None

    targets = backtest(Late, PRICES, rebalance="once", **engine).decisions.targets
    assert np.flatnonzero(targets.rebalance).tolist() == [40]


@pytest.mark.parametrize("requires_cerebro", [False, True])
def test_check_look_ahead_accepts_a_month_end_before_a_holiday(requires_cerebro):
    strategy = type("Rule", (ContextRule,), {"requires_cerebro": requires_cerebro})
    assert check_look_ahead(strategy, PRICES, rebalance="month-end", cuts=3) is None


def test_check_look_ahead_truncates_a_table_just_after_a_month_end():
    class Peeking(PortfolioStrategy):
        params = dict(signal=None)

        def decide(self, prices, context):
            row = self.p.signal.iloc[: len(prices) + 1].iloc[-1]
            return row / row.sum() if context.due and len(prices) > 1 else [0, 0, 0]

    with pytest.raises(RuleError, match="looks ahead: its decision on 2020-01-30"):
        check_look_ahead(Peeking, PRICES, rebalance="month-end", signal=PRICES.close, cuts=3)


def test_benchmark_mix_follows_the_month_end_schedule():
    mix, options = "A0:0.6,A1:0.4", {"rebalance": "month-end", "cost_bps": 10}
    result = backtest(CWMR, PRICES, benchmark=mix, **options)
    assert_same_curve(result.benchmark_equity, backtest(CRP, PRICES, weights=mix, **options).equity)


def test_compare_and_sweep_match_backtests():
    schedules = ["month-end", "week-end", "once"]
    expected = [backtest(CWMR, PRICES, rebalance=schedule).wealth for schedule in schedules]
    swept = sweep(CWMR, PRICES, {"rebalance": schedules}, workers=1)
    compared = compare([(CWMR, {"rebalance": name}) for name in schedules], PRICES, workers=1)
    for table in (swept, compared):
        np.testing.assert_allclose(sorted(table["wealth"]), sorted(expected))


@pytest.mark.parametrize(
    "options", [{"rebalance": "month-end"}, {"rebalance": "once"}, {"resample": "weekly"}]
)
def test_walk_forward_with_one_setting_matches_a_backtest(options):
    table = walk_forward(CWMR, PRICES, {"eps": [0.5]}, train=25, test=10, workers=1, **options)
    equity = table.result.equity
    first_row = PRICES.dates.get_loc(equity.index[0])
    expected = backtest(CWMR, PRICES, eps=0.5, trade_from=PRICES.dates[first_row + 1], **options)
    assert_same_curve(equity, expected.equity)
