"""Random irregular markets on all three execution paths, checked against a reference ledger."""

from functools import partial

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_irregular_prices,
    run_strategy,
)
from reference_ledger import Asset, ReferenceLedger

from btfolio.brokers import PortfolioBroker, ProportionalCommission
from btfolio.feeds import add_feeds
from btfolio.research import backtest
from btfolio.strategies import BuyAndHold, PortfolioStrategy


def choose_random_weights(date, current_weights):
    """Return sparse weights, often with cash, mixed with `current_weights`; sometimes None."""
    random = np.random.default_rng(date.toordinal())
    if date.day % 7 == 3 and date.day > 7:
        return None
    weights = random.dirichlet(np.full(len(current_weights) + 1, 0.4))[: len(current_weights)]
    weights[weights < 0.1] = 0
    if random.random() < 0.7 and weights.any():
        weights /= weights.sum()
    retained_fraction = 1 / np.pi  # a rational fraction of whole lots could cause a rounding tie
    return dict(
        zip(
            current_weights,
            (1 - retained_fraction) * weights
            + retained_fraction * np.array([*current_weights.values()]),
            strict=True,
        )
    )


class RandomWeights(PortfolioStrategy):
    params = dict(bars=0)

    @property
    def warm_up(self):
        return self.p.bars

    def decide(self, prices, context):
        return choose_random_weights(
            context.time, dict(zip(context.assets, context.weights, strict=True))
        )

    def resize(self, change):
        return True


def generate_scenario(seed):
    """Return random `(prices, options, membership intervals)` for `seed`."""
    random = np.random.default_rng(seed)

    def choose_option(*choices):
        return choices[random.integers(len(choices))]

    prices = make_irregular_prices(seed)
    options = dict(
        fill=choose_option("close", "open", "next-close"),
        cost_bps=choose_option(0, 25),
        lot=choose_option(None, None, 1, 10),
        rebalance=choose_option(None, "weekly", "monthly"),
        band=choose_option(0, 0, 0.1),
        allocation=choose_option(1, 1, 0.6),
        trade_from=choose_option(None, prices.dates[random.integers(1, 40)]),
    )
    intervals = None
    if choose_option(False, False, True):
        edges = np.sort(random.integers(-40, 200, (len(prices.assets), 4)))
        days = prices.dates[0] + pd.to_timedelta(edges.ravel(), "D")
        intervals = {
            name: [
                tuple(days[4 * index : 4 * index + 2]),
                tuple(days[4 * index + 2 : 4 * index + 4]),
            ]
            for index, name in enumerate(prices.assets)
        }
    prices = prices.with_bond(0.03) if choose_option(False, True) else prices
    return prices, {key: value for key, value in options.items() if value is not None}, intervals


def make_members_option(intervals):
    if intervals is None:
        return {}
    rows = [
        (name, *interval)
        for name, asset_intervals in intervals.items()
        for interval in asset_intervals
    ]
    return {"members": pd.DataFrame(rows, columns=["ticker", "start_date", "end_date"])}


@pytest.mark.parametrize("seed", range(60))
def test_account_dependent_rule_matches_reference_ledger(seed):
    (prices, options, intervals), bars = generate_scenario(seed), 4 * (seed % 3 == 0)
    expected = ReferenceLedger(
        prices, choose_random_weights, intervals=intervals, warm_up=bars, **options
    ).compute_equity()
    for path in ENGINE_OPTIONS:
        result = backtest(
            RandomWeights, prices, bars=bars, **make_members_option(intervals), **options, **path
        )
        assert_same_curve(result.equity, expected)
        assert result.rejected_orders == 0


def choose_signed_weights(date, current_weights, max_gross, allow_short):
    """Return weights of up to `max_gross`, mixed with `current_weights`; sometimes None."""
    weights = choose_random_weights(date, dict.fromkeys(current_weights, 0.0))
    if weights is None:
        return None
    signs = np.random.default_rng(date.toordinal()).choice([-1, 1, 1], len(weights))
    mixed = np.array([*weights.values()]) * max_gross * (signs if allow_short else 1)
    mixed += np.array([*current_weights.values()]) / np.e
    return dict(zip(weights, mixed / max(np.abs(mixed).sum() / max_gross, 1), strict=True))


class SignedWeights(RandomWeights):
    def decide(self, prices, context):
        config = self.run_config
        current_weights = dict(zip(context.assets, context.weights, strict=True))
        return choose_signed_weights(
            context.time, current_weights, config.max_gross_weight, config.allow_short
        )


def generate_account_options(seed, dates):
    """Return random options of margin and cash flows, some of which close the account."""
    random = np.random.default_rng([seed, 1])

    def choose_option(*choices):
        return choices[random.integers(len(choices))]

    max_leverage, maintenance_margin = choose_option((1, 0.25), (1, 0.9), (2, 0.48), (12, 0.05))
    dated = pd.Series(random.normal(0, 2e4, 4), dates[random.integers(70, 100, 4)])
    flows = choose_option(
        None,
        ["1500:weekly"],
        ["-7%:monthly", "900:monthly"],
        ["-9000:weekly"],
        [dated, "-2000:monthly"],
    )
    options = dict(
        allow_short=choose_option(False, True, True),
        max_leverage=max_leverage,
        maintenance_margin=maintenance_margin,
        borrow_fee=choose_option(0, 0.2),
        margin_rate=0.08,
        cash_rate=choose_option(None, 0.03),
        cash_flows=flows,
        cash_flow_growth=flows and choose_option(None, 0.1),
        allocation=choose_option(None, None, max_leverage),
    )
    if not options["allow_short"]:
        unused = ["borrow_fee", *["margin_rate", "maintenance_margin"] * (max_leverage == 1)]
        options |= dict.fromkeys(unused)
    return {key: value for key, value in options.items() if value is not None}


def assert_account_matches(strategy, reference, prices, **options):
    expected = reference.compute_equity()
    for path in ENGINE_OPTIONS:
        result = backtest(strategy, prices, **options, **path)
        np.testing.assert_array_equal(result.equity.index, expected.index)
        # Leverage can leave a small equity, whose rounding error is relative to its former size.
        for actual, values in (result.equity, expected), (result.balance, reference.balances):
            values = pd.Series(values)
            assert (abs(actual - values) <= 1e-9 * values.cummax()).all()
        assert (result.financing_costs or 0) == pytest.approx(reference.financing_costs, abs=1e-6)
        assert (result.margin_calls or 0) == len(reference.margin_calls)
        assert bool(result.bankruptcy_date) == (reference.closure == "bankrupt")
        assert bool(result.depletion_date) == (reference.closure == "depleted")
        assert result.rejected_orders == 0


@pytest.mark.parametrize("seed", range(300, 340))
@pytest.mark.no_jit
def test_margin_and_cash_flows_match_reference_ledger(seed):
    prices, options, intervals = generate_scenario(seed)
    options |= generate_account_options(seed, prices.dates)
    max_gross = options["max_leverage"] / max(options["allocation"], 1)
    rule = partial(choose_signed_weights, max_gross=max_gross, allow_short=options["allow_short"])
    reference = ReferenceLedger(prices, rule, intervals=intervals, **options)
    assert_account_matches(
        SignedWeights, reference, prices, **make_members_option(intervals), **options
    )


@pytest.mark.parametrize("seed", range(400, 416))
def test_market_with_leverage_and_cash_flows_matches_reference_ledger(seed):
    prices, options, intervals = generate_scenario(seed)
    options |= generate_account_options(seed, prices.dates)
    reference = ReferenceLedger(prices, intervals=intervals, **options)
    assert_account_matches(
        BuyAndHold, reference, prices, **make_members_option(intervals), **options
    )


@pytest.mark.parametrize("seed", range(100, 140))
@pytest.mark.no_jit
def test_market_matches_reference_ledger(seed):
    prices, options, intervals = generate_scenario(seed)
    expected = ReferenceLedger(prices, intervals=intervals, **options).compute_equity()
    for path in ENGINE_OPTIONS:
        result = backtest(BuyAndHold, prices, **make_members_option(intervals), **options, **path)
        assert_same_curve(result.equity, expected)
        assert "bond" not in set(result.trades.asset)


@pytest.mark.parametrize("seed", range(200, 216))
@pytest.mark.parametrize("strategy", ["tco", "ons", RandomWeights])
def test_incremental_feeds_match_preloaded_equity(seed, strategy):
    prices, options, intervals = generate_scenario(seed)
    options |= make_members_option(intervals)
    expected = backtest(strategy, prices, **options)
    if seed % 2 or prices.bond_rate is not None:
        add_feeds(cerebro := bt.Cerebro(preload=False, stdstats=False), prices)
    else:
        cerebro = build_user_cerebro(prices, keep_nan=seed % 4 == 0, preload=False, stdstats=False)
    cerebro.broker = (PortfolioBroker if seed % 3 else bt.brokers.BackBroker)(cash=100_000)
    cerebro.broker.addcommissioninfo(ProportionalCommission(bps=options.pop("cost_bps")))
    finished_strategy = run_strategy(cerebro, expected.run.strategy, **options)
    assert_same_curve(finished_strategy.analyzers.wealth.equity, expected.equity)


@pytest.mark.parametrize("seed", range(300, 330))
def test_only_reported_delistings_fill_at_stale_price(seed):
    prices, options, intervals = generate_scenario(seed)
    result = backtest(
        ["crp", "cwmr", "market"][seed % 3], prices, **make_members_option(intervals), **options
    )
    assets = {name: Asset(name, prices, None) for name in prices.assets}
    delisting_notes = "".join(note for note in result.notes if note.startswith("Delisted"))
    assert len(result.trades)
    for trade in result.trades.itertuples():
        asset, row = assets[trade.asset], prices.dates.get_loc(trade.fill_date)
        if not asset.priced[row]:
            assert asset.unlisted[row]
            assert trade.shares < 0
            assert trade.asset in delisting_notes
        quoted_open = prices.open.at[trade.fill_date, trade.asset]
        if options["fill"] != "open" or not asset.priced[row]:
            assert trade.price == asset.last_close[row]
        elif quoted_open > 0:
            assert trade.price == quoted_open
        else:
            assert trade.price == asset.last_close[row]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
def test_market_wealth_is_mean_of_last_over_first_price(seed, fill):
    """An asset that is closed on the starting bar is bought at its next price."""
    prices, first_row = make_irregular_prices(seed, with_listing_changes=False), seed % 5
    assets = [Asset(name, prices, None) for name in prices.assets]
    purchase_rows = [asset.priced.index(True, first_row + (fill != "close")) for asset in assets]
    purchase_prices = [
        (a.open if fill == "open" else a.last_close)[t]
        for a, t in zip(assets, purchase_rows, strict=True)
    ]
    expected = np.mean([asset.last_close[-1] for asset in assets] / np.array(purchase_prices))
    options = dict(fill=fill, trade_from=prices.dates[first_row + 1])
    assert backtest("market", prices, **options).wealth == pytest.approx(expected, rel=1e-9)
    summary = backtest("crp", prices, bond_rate=0.02, **options).summary()
    assert summary["market_wealth"] == pytest.approx(expected, rel=1e-9)
