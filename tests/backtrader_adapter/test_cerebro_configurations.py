"""Strategies in user-configured Cerebro instances."""

import backtrader as bt
import numpy as np
import pytest
from markets import (
    assert_same_curve,
    build_user_cerebro,
    get_asset_frame,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.analyzers import CumulativeWealth, MarketTest, Sharpe, Turnover
from btfolio.backtrader_adapter.executor import get_executor
from btfolio.backtrader_adapter.strategy import UninvestedCash
from btfolio.brokers import PortfolioBroker
from btfolio.errors import DataError, SettingError
from btfolio.feeds import Prices, add_feeds
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, BuyAndHold

MODES = [{}, {"runonce": False}, {"preload": False}, {"exactbars": -1}, {"cheat_on_open": True}]
BROKERS = [bt.brokers.BackBroker, PortfolioBroker]


def assert_matches_backtest(cerebro, prices, strategy=CWMR, options=None, **params):
    finished = run_strategy(cerebro, strategy, **params)
    expected = backtest(strategy, prices, **(options or {}), **params)
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)
    assert get_executor(finished).rejected == 0
    return finished


@pytest.mark.parametrize("mode", [*MODES, {"exactbars": 1}, {"quicknotify": True}], ids=str)
@pytest.mark.parametrize("coc", [False, True])
def test_pandas_feeds_with_setcommission_match_backtest(mode, coc):
    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices, **mode)
    cerebro.broker.setcommission(commission=0.001)
    cerebro.broker.set_coc(coc)
    assert_matches_backtest(
        cerebro, prices, options={"cost_bps": 10, "fill": "close" if coc else "open"}
    )


@pytest.mark.parametrize("mode", MODES[:3], ids=str)
@pytest.mark.parametrize("keep_nan", [False, True])
@pytest.mark.parametrize(("opens", "coc"), [(True, False), (True, True), (False, False)])
@pytest.mark.parametrize("broker", BROKERS)
def test_ragged_nan_and_close_only_feeds_match_backtest(mode, keep_nan, opens, coc, broker):
    prices = make_ragged_prices(opens=opens)
    cerebro = build_user_cerebro(prices, keep_nan, stdstats=False, **mode)
    cerebro.broker = broker(cash=100_000, coc=coc)
    options = {"fill": "close" if coc else "open" if opens else "next-close"}
    assert_matches_backtest(cerebro, prices, options=options, trade_from="2020-01-08")


@pytest.mark.parametrize("mode", MODES[:3], ids=str)
def test_csv_and_pandas_feeds_in_different_timezones_trade_once_per_date(mode, tmp_path):
    prices = make_random_prices(6, bars=90, opens=True)
    frames = [get_asset_frame(prices, asset) for asset in prices.assets]
    frames[0].to_csv(tmp_path / "generic.csv")
    yahoo = frames[1].assign(adjusted=frames[1].close)
    yahoo[["open", "high", "low", "close", "adjusted", "volume"]].to_csv(tmp_path / "yahoo.csv")
    timezones = [None, "America/New_York", "Europe/London", "Asia/Tokyo"]
    feeds = [
        bt.feeds.GenericCSVData(
            dataname=str(tmp_path / "generic.csv"), dtformat="%Y-%m-%d", openinterest=-1
        ),
        bt.feeds.YahooFinanceCSVData(dataname=str(tmp_path / "yahoo.csv"), round=False),
        *(
            bt.feeds.PandasData(dataname=f.tz_localize(z))
            for f, z in zip(frames[2:], timezones, strict=True)
        ),
    ]
    cerebro = bt.Cerebro(**mode)
    cerebro.broker.setcash(100_000)
    for feed in feeds:
        cerebro.adddata(feed)
    assert len(assert_matches_backtest(cerebro, prices, rebalance="weekly").decisions()) == 90
    assert len(cerebro.run()[0].decisions()) == 90


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_feeds_of_one_type_keep_local_dates(timezone, tmp_path):
    prices = make_random_prices(opens=True)
    cerebro = bt.Cerebro()
    cerebro.broker.setcash(100_000)
    for asset in prices.assets:
        get_asset_frame(prices, asset).to_csv(path := tmp_path / f"{asset}.csv")
        csv = bt.feeds.GenericCSVData(dataname=str(path), dtformat="%Y-%m-%d", openinterest=-1)
        cerebro.adddata(
            bt.feeds.PandasData(dataname=get_asset_frame(prices, asset).tz_localize(timezone))
            if timezone
            else csv
        )
    assert_matches_backtest(cerebro, prices, trade_from="2020-02-04", rebalance="weekly")


@pytest.mark.parametrize("use_array_feeds", [False, True])
@pytest.mark.parametrize("holidays", [False, True])
def test_resampled_feeds_match_weekly_backtest(use_array_feeds, holidays):
    daily = make_random_prices(bars=118, opens=True)
    if holidays:
        close = daily.close.copy()
        close.iloc[[7, 13, 42], 1] = close.iloc[[8, 22], 0] = np.nan
        daily = Prices(close, daily.open.where(close.notna()), daily.high, daily.low, daily.volume)
    source = bt.Cerebro() if use_array_feeds else build_user_cerebro(daily)
    if use_array_feeds:
        add_feeds(source, daily)
    cerebro = bt.Cerebro()
    for feed in source.datas:
        cerebro.resampledata(feed, timeframe=bt.TimeFrame.Weeks)
    weekly = Prices(daily.close.resample("W").last(), daily.open.resample("W").first())
    cerebro.addanalyzer(Sharpe)
    finished = run_strategy(cerebro, CWMR)
    assert finished.analyzers.wealth.get_analysis()["wealth"] == pytest.approx(
        backtest(CWMR, weekly).wealth, rel=1e-9
    )
    assert finished.analyzers.sharpe.get_analysis()["periods_per_year"] == 52


def test_resampled_clone_is_not_traded_as_an_asset():
    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.resampledata(cerebro.datas[0], timeframe=bt.TimeFrame.Weeks, name="weekly")
    assert_matches_backtest(cerebro, prices)


@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize(("opens", "coc"), [(True, False), (False, False), (False, True)])
def test_percentage_slippage_equals_equivalent_commission(broker, opens, coc):
    prices = make_ragged_prices(opens=opens)
    cerebro = build_user_cerebro(prices)
    cerebro.broker = broker(cash=100_000, coc=coc)
    cerebro.broker.set_slippage_perc(0.002)
    assert_matches_backtest(
        cerebro, prices, options={"cost_bps": 20, "fill": "close" if coc else None}
    )


@pytest.mark.parametrize("coc", [False, True])
@pytest.mark.parametrize("match", [False, True])
def test_slippage_beyond_bar_range_rejects_no_orders(coc, match):
    cerebro = build_user_cerebro(make_random_prices(opens=True))
    cerebro.broker.set_coc(coc)
    cerebro.broker.set_slippage_fixed(0.8, slip_match=match)
    finished = run_strategy(cerebro, CWMR)
    assert get_executor(finished).rejected == 0
    assert len(get_executor(finished).get_fills().rows) > 20
    assert not cerebro.broker.pending


@pytest.mark.parametrize("strategy", [CWMR, BuyAndHold])
def test_volume_filler_caps_orders_without_rejections(strategy):
    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker.set_filler(bt.broker.fillers.FixedBarPerc(perc=5))
    finished = run_strategy(cerebro, strategy)
    fills = get_executor(finished).get_fills()
    assert get_executor(finished).rejected == 0
    assert (np.abs(fills.sizes) <= 0.05 * prices.volume.to_numpy()[fills.rows, fills.assets]).all()
    assert cerebro.broker.getcash() >= 0
    if strategy is BuyAndHold:
        assert cerebro.broker.getcash() < 1
        assert 1 < fills.rows.max() < 50


class TenPlusTenBasisPoints(bt.CommInfoBase):
    def _getcommission(self, size, price, pseudoexec):
        return 10 + abs(size) * price * 0.001


@pytest.mark.parametrize("broker", BROKERS)
def test_custom_commission_class_matches_cost_bps(broker):
    class OnlyProportional(bt.CommInfoBase):
        def _getcommission(self, size, price, pseudoexec):
            return abs(size) * price * 0.001

    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker = broker(cash=100_000)
    cerebro.broker.addcommissioninfo(OnlyProportional())
    assert_matches_backtest(cerebro, prices, options={"cost_bps": 10})


def test_array_engine_rejects_custom_commission_class():
    options = {"commission": TenPlusTenBasisPoints(), "lot": 1}
    with pytest.raises(SettingError, match="engine='backtrader'"):
        backtest(CWMR, make_random_prices(), engine="array", **options)
    result = backtest(CWMR, make_random_prices(), engine="backtrader", **options)
    assert result.summary()["rejected_orders"] == 0
    np.testing.assert_allclose(result.trades.fee, 10 + 0.001 * result.trades.value.abs())


def test_futures_commission_scheme_is_rejected():
    cerebro = build_user_cerebro(make_random_prices())
    cerebro.broker.setcommission(commission=2, margin=2000, mult=10)
    with pytest.raises(SettingError, match="stocklike=True"):
        run_strategy(cerebro, CWMR)


@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize("amount", [50_000, -20_000])
def test_cash_flow_is_invested_and_excluded_from_returns(broker, amount):
    class Depositing(bt.Analyzer):
        def next(self):
            if len(self) == 20:
                self.strategy.broker.add_cash(amount)

    prices = make_random_prices()
    cerebro = build_user_cerebro(prices)
    cerebro.broker = broker(cash=100_000, coc=True)
    cerebro.addanalyzer(Depositing)
    finished, expected = run_strategy(cerebro, CWMR), backtest(CWMR, prices, fill="close")
    assert finished.analyzers.wealth.get_analysis()["wealth"] == pytest.approx(
        expected.wealth, rel=1e-9
    )
    growth_after_cash_flow = expected.equity.iloc[-1] / expected.equity.iloc[19]
    assert cerebro.broker.getvalue() == pytest.approx(
        expected.equity.iloc[-1] + amount * growth_after_cash_flow
    )


@pytest.mark.parametrize("maxcpus", [1, 2])
@pytest.mark.parametrize("use_array_feeds", [False, True])
def test_optstrategy_matches_backtest(maxcpus, use_array_feeds):
    prices = make_random_prices(opens=True)
    cerebro = (
        bt.Cerebro(maxcpus=maxcpus)
        if use_array_feeds
        else build_user_cerebro(prices, maxcpus=maxcpus)
    )
    if use_array_feeds:
        add_feeds(cerebro, prices)
        cerebro.broker = PortfolioBroker()
    cerebro.optstrategy(CWMR, eps=[-0.5, 0.0, 0.1])
    for analyzer in (CumulativeWealth, Sharpe, Turnover, MarketTest):
        cerebro.addanalyzer(analyzer)
    for (finished,) in cerebro.run():
        expected = backtest(CWMR, prices, eps=finished.p.eps)
        assert finished.analyzers[0].get_analysis()["wealth"] == pytest.approx(expected.wealth)
        assert finished.analyzers[3].get_analysis()["beta"] == pytest.approx(
            expected.market_test["beta"]
        )


def assert_line_shows(line, axis_dates, expected_dates, expected_values):
    rows, values = (np.asarray(coordinates) for coordinates in line.get_data())
    is_drawn = ~np.isnan(values)
    assert list(axis_dates[rows[is_drawn]]) == list(expected_dates)
    np.testing.assert_allclose(values[is_drawn], expected_values, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("broker", BROKERS)
@pytest.mark.parametrize("make_prices", [make_random_prices, make_ragged_prices])
def test_plot_shows_account_value_closes_and_fills(make_prices, broker):
    import backtrader.plot  # noqa: F401  (it selects a window backend, which is undone next)
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    plt.close("all")  # Backtrader adds its axes to any open figure with the same number
    cerebro = bt.Cerebro()
    prices = make_prices(opens=True)
    add_feeds(cerebro, prices)
    cerebro.broker = broker(cash=100_000)
    run_strategy(cerebro, CWMR)
    ((figure,),) = cerebro.plot(iplot=False)
    expected = backtest(CWMR, prices)

    # The last line of a label starts with the name of the feed or of the observer's line.
    plots = [
        {line.get_label().splitlines()[-1].split()[0]: line for line in axes.lines}
        for axes in figure.axes
    ]
    (account_plot,) = (plot for plot in plots if "value" in plot)
    np.testing.assert_allclose(account_plot["value"].get_ydata(), expected.equity, rtol=1e-9)
    for asset in prices.assets:
        (plot,) = (plot for plot in plots if asset in plot and "buy" in plot)
        closes = prices.close[asset].dropna()
        assert_line_shows(plot[asset], prices.dates, closes.index, closes)
        if len(closes) < len(prices.dates):
            continue  # with runonce, Backtrader shifts any strategy's markers by the missing bars
        trades = expected.trades[expected.trades.asset == asset]
        # The default BuySell observer draws its markers 1.5% outside the bar's range.
        for side, is_side, levels in (
            ("buy", trades.shares > 0, prices.low[asset] * 0.985),
            ("sell", trades.shares < 0, prices.high[asset] * 1.015),
        ):
            dates = trades.fill_date[is_side]
            assert len(dates) > 0
            assert_line_shows(plot[side], prices.dates, dates, levels[dates])


@pytest.mark.parametrize("broker", BROKERS)
def test_assets_and_allocation_restrict_positions(broker):
    class HoldsTheFirst(bt.Strategy):
        def nextstart(self):
            self.buy(self.data0, size=100)

    prices = make_random_prices(opens=True)
    cerebro = build_user_cerebro(prices)
    cerebro.broker = broker(cash=100_000, coc=True)
    cerebro.addstrategy(HoldsTheFirst)
    cerebro.addstrategy(CRP, assets=["A1", "A2"], allocation=0.4)
    cerebro.addanalyzer(CumulativeWealth)
    equity = cerebro.run()[1].analyzers[0].equity
    positions = [cerebro.broker.getposition(feed).size for feed in cerebro.datas]
    assert (positions[0], positions[3]) == (100, 0)
    np.testing.assert_allclose(positions[1:3] * prices.close.iloc[-2, 1:3], 0.2 * equity.iloc[-2])


def test_two_strategies_share_account_only_with_disjoint_assets():
    cerebro = build_user_cerebro(make_random_prices(opens=True))
    cerebro.broker.setcommission(commission=0.002)
    cerebro.addstrategy(CWMR, assets="A0,A1", allocation=0.5)
    cerebro.addstrategy(CWMR, assets="A2,A3", allocation=0.5)
    assert [get_executor(finished).rejected for finished in cerebro.run()] == [0, 0]
    assert 0 <= cerebro.broker.getcash() < 0.05 * cerebro.broker.getvalue()
    cerebro.addstrategy(CRP)
    with pytest.raises(SettingError, match="Two strategies would trade A0"):
        cerebro.run()


def test_subclass_works_without_super_calls():
    class Logging(CWMR):
        def __init__(self):
            self.average = bt.indicators.SMA(period=10)

        def start(self):
            self.logged = []

        def next(self):
            self.logged.append(self.decisions().index[-1])

    prices = make_random_prices(opens=True)
    finished = run_strategy(build_user_cerebro(prices), Logging)
    expected = backtest(CWMR, prices, trade_from=prices.dates[10])
    assert_same_curve(finished.analyzers.wealth.equity, expected.equity)
    assert finished.logged == list(prices.dates[9:])


def test_cash_below_one_share_warns():
    cerebro = build_user_cerebro(make_random_prices())
    cerebro.broker.setcash(3)
    with pytest.warns(UninvestedCash, match="100.0% of the account"):
        run_strategy(cerebro, CWMR, lot=1)


@pytest.mark.parametrize("mode", MODES[:3], ids=str)
def test_feed_in_descending_date_order_is_rejected(mode):
    cerebro = bt.Cerebro(**mode)
    cerebro.adddata(
        bt.feeds.PandasData(dataname=get_asset_frame(make_random_prices(), "A0")[::-1]), name="X"
    )
    with pytest.raises(DataError, match="X repeats a date or runs backwards"):
        run_strategy(cerebro, CWMR)


@pytest.mark.parametrize("use_array_feeds", [False, True])
def test_exactbars_loses_no_bar_of_ragged_feeds(use_array_feeds):
    prices = make_ragged_prices(opens=True)
    cerebro = (
        bt.Cerebro(exactbars=1) if use_array_feeds else build_user_cerebro(prices, exactbars=1)
    )
    if use_array_feeds:
        add_feeds(cerebro, prices)
        cerebro.broker = PortfolioBroker(cash=100_000)
    assert_matches_backtest(cerebro, prices)


def test_replayed_feed_is_rejected():
    cerebro = bt.Cerebro()
    frame = get_asset_frame(make_random_prices(opens=True), "A0")
    cerebro.replaydata(bt.feeds.PandasData(dataname=frame), timeframe=bt.TimeFrame.Weeks)
    with pytest.raises(SettingError, match="resampledata"):
        run_strategy(cerebro, CWMR)


def test_misspelt_parameter_error_suggests_name():
    with pytest.raises(SettingError, match="Did you mean 'variant'"):
        run_strategy(build_user_cerebro(make_random_prices()), CWMR, varient="var")


def test_missing_open_fills_at_close_of_same_bar():
    prices = make_random_prices(opens=True)
    opens = prices.open.copy()
    opens.iloc[[5, 30], 1] = np.nan
    prices_with_gaps = Prices(prices.close, opens, prices.high, prices.low)
    assert_matches_backtest(build_user_cerebro(prices_with_gaps), prices_with_gaps, CRP)
    assert (
        backtest(CRP, prices_with_gaps).trades.query("asset == 'A1'").price.iloc[4]
        == prices.close.iloc[5, 1]
    )


@pytest.mark.parametrize("preload", [True, False])
def test_pandas_feeds_are_checked_for_ratios_and_splits(preload):
    close = make_random_prices().close
    with pytest.raises(DataError, match="ratios=True"):
        run_strategy(
            build_user_cerebro(Prices((close / close.shift()).dropna()), preload=preload), CWMR
        )
    unadjusted = close.assign(A1=np.where(close.index < "2020-02-03", 100.0, 50.0))
    with pytest.warns(UserWarning, match="splits.* A1 -50% on 2020-02-03"):
        run_strategy(build_user_cerebro(Prices(unadjusted), preload=preload), CWMR)
