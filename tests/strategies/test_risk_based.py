"""The risk-based and momentum portfolios against skfolio, pandas and SLSQP."""

import backtrader as bt
import numpy as np
import pytest
from general_solver import solve_with_slsqp
from markets import (
    assert_same_curve,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.core.calendar import DAYS_PER_YEAR
from btfolio.feeds import add_feeds, load_prices
from btfolio.research import backtest
from btfolio.strategies import MinVariance
from btfolio.strategies.risk_weights import compute_risk_weights

US20 = load_prices("us20", start="2019", end="2020-06")


def iterate_monthly_decisions(name, prices=US20, window=252, **params):
    """Yield each monthly decision and the window of returns that it was computed from."""
    result = backtest(name, prices, rebalance="monthly", window=window, **params)
    returns = prices.close.pct_change()
    rows = np.flatnonzero(result.decisions.targets.rebalance[: len(prices)])
    assert len(rows) > 2
    for row in rows:
        yield result.decisions.targets.weights[row], returns.iloc[row + 1 - window : row + 1]


@pytest.mark.parametrize("shrink", [0, 0.3, None])
@pytest.mark.parametrize("name", ["min-variance", "risk-parity"])
def test_risk_based_weights_match_skfolio(name, shrink):
    from skfolio import moments, optimization, prior
    from sklearn.covariance import ledoit_wolf, shrunk_covariance

    class ShrunkCorrelation(moments.BaseCovariance):
        def fit(self, returns, y=None):
            volatilities = np.asarray(returns).std(axis=0)
            standardised = np.asarray(returns) / volatilities
            if shrink is None:
                correlation = ledoit_wolf(standardised)[0]
            else:
                correlation = shrunk_covariance(np.corrcoef(standardised.T), shrink)
            self.covariance_ = correlation * np.outer(volatilities, volatilities)
            return self

    estimator_class = (
        optimization.MeanRisk if name == "min-variance" else optimization.RiskBudgeting
    )
    model = estimator_class(
        prior_estimator=prior.EmpiricalPrior(covariance_estimator=ShrunkCorrelation())
    )
    for weights, returns in list(iterate_monthly_decisions(name, shrink=shrink))[::3]:
        assert weights == pytest.approx(model.fit(100 * returns).weights_, abs=2e-4)


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
@pytest.mark.parametrize("asset_count", [2, 7, 20])
def test_hrp_matches_skfolio(linkage, asset_count):
    from skfolio import cluster, optimization, seriation

    clustering = cluster.HierarchicalClustering(
        max_clusters=2, linkage_method=cluster.LinkageMethod(linkage)
    )
    model = optimization.HierarchicalRiskParity(
        seriation_estimator=seriation.HierarchicalSeriation(
            hierarchical_clustering_estimator=clustering
        )
    )
    prices = US20.select(US20.assets[:asset_count])
    for weights, returns in iterate_monthly_decisions("hrp", prices, shrink=0, linkage=linkage):
        assert weights == pytest.approx(model.fit(returns).weights_, abs=1e-12)


@pytest.mark.no_jit
@pytest.mark.parametrize("name", ["inverse-volatility", "min-variance", "risk-parity", "hrp"])
def test_compute_risk_weights_equals_the_strategy(name):
    prices = US20.select(US20.assets[:6])
    for weights, returns in iterate_monthly_decisions(name, prices):
        assert compute_risk_weights(name, returns.to_numpy()) == pytest.approx(weights, abs=1e-9)
    assert compute_risk_weights(name, returns.to_numpy()[:, :1]) == [1]


SECTORS = {name: "ABCD"[index % 4] for index, name in enumerate(US20.assets)}
GROUP_LIMITS = {"max_weight": 0.2, "groups": SECTORS, "max_group_weight": 0.3}
SHORT_LIMITS = {"allow_short": True, "max_leverage": 1.6}


@pytest.mark.parametrize(
    "options", [{}, {"max_weight": 0.2}, GROUP_LIMITS, SHORT_LIMITS, {"cash_rate": 0.05}]
)
@pytest.mark.parametrize("name", ["min-variance", "max-sharpe"])
def test_optimised_weights_match_skfolio_under_limits(name, options):
    from skfolio.optimization import MeanRisk, ObjectiveFunction

    settings = {"max_weights": options.get("max_weight", 2)}
    if name == "max-sharpe":
        settings["objective_function"] = ObjectiveFunction.MAXIMIZE_RATIO
    if "groups" in options:
        settings["groups"] = {asset: [group] for asset, group in SECTORS.items()}
        settings["linear_constraints"] = [f"{group} <= 0.3" for group in "ABCD"]
    if "allow_short" in options:
        settings |= {"min_weights": -2, "max_short": 0.3}
    for weights, returns in list(iterate_monthly_decisions(name, shrink=0, **options))[::3]:
        days = US20.dates.to_series().diff().dt.days[returns.index]
        cash_return = ((1 + options.get("cash_rate", 0)) ** (days / DAYS_PER_YEAR) - 1).mean()
        model = MeanRisk(risk_free_rate=100 * cash_return, **settings)
        assert weights == pytest.approx(model.fit(100 * returns).weights_, abs=3e-4)


def test_max_sharpe_holds_cash_while_no_mean_is_positive():
    close = make_random_prices(3, 60, volatility=0.002).close
    trend = np.exp(0.01 * abs(np.arange(60) - 30))
    weights = backtest("max-sharpe", close.mul(trend, axis=0), window=10, fill="close").weights
    assert (weights.iloc[:20] == 0).all(axis=None)
    assert weights.iloc[-15:].sum(axis=1).to_numpy() == pytest.approx(1)


def test_default_shrinkage_keeps_a_low_volatility_asset_low_risk():
    close = make_random_prices(8, 800, volatility=0.012).close
    close["BILLS"] = make_random_prices(1, 800, seed=1, volatility=0.0008).close["A0"]
    shrunk, sample = (
        backtest("min-variance", close, shrink=shrink, rebalance="monthly", fill="close")
        for shrink in (None, 0)
    )
    assert shrunk.volatility == pytest.approx(sample.volatility, rel=0.03)
    assert shrunk.weights["BILLS"].min() > 0.95


@pytest.mark.parametrize("cap", [0.05, 0.06, 0.1, 0.15, 1])
def test_capped_min_variance_matches_slsqp(cap):
    for weights, returns in iterate_monthly_decisions("min-variance", shrink=0, max_weight=cap):
        covariance = returns.cov().to_numpy() * 1e4
        assert weights.max() <= cap
        assert weights.sum() == pytest.approx(1)
        # A cap of 1/20 leaves one portfolio, and SLSQP stops outside the constraints.
        min_variance = (
            covariance.mean()
            if cap == 0.05
            else solve_with_slsqp(lambda w, r=covariance: w @ r @ w, 20, cap).fun
        )
        assert weights @ covariance @ weights <= min_variance * (1 + 1e-9)


def test_capped_bcrp_matches_slsqp():
    relatives = (US20.close / US20.close.shift()).to_numpy()[1:]
    expected = solve_with_slsqp(lambda w: -np.log(relatives @ w).sum(), 20, 0.15)
    assert backtest("bcrp", US20, max_weight=0.15, fill="close").wealth == pytest.approx(
        np.exp(-expected.fun), rel=1e-7
    )


@pytest.mark.parametrize("cap", [0.055, 0.07, 1])
def test_risk_parity_equalises_risk_of_uncapped_assets(cap):
    for weights, returns in iterate_monthly_decisions("risk-parity", shrink=0, max_weight=cap):
        shares = weights * (returns.cov().to_numpy() @ weights)
        free = weights < cap - 1e-9
        assert shares[free] == pytest.approx(shares[free].mean(), rel=1e-7)
        assert (shares[~free] <= shares[free].mean()).all()
        assert weights.sum() == pytest.approx(1)


def test_inverse_volatility_matches_pandas():
    for weights, returns in iterate_monthly_decisions("inverse-volatility", window=60):
        assert weights == pytest.approx((1 / returns.std() / (1 / returns.std()).sum()).to_numpy())


def test_momentum_matches_pandas():
    for weights, returns in iterate_monthly_decisions("momentum", window=120, skip=20, top=3):
        winners = (1 + returns[:-20]).prod().nlargest(3).index
        assert weights.tolist() == [1 / 3 * (name in winners) for name in US20.assets]


@pytest.mark.parametrize(
    "name", ["inverse-volatility", "min-variance", "risk-parity", "hrp", "max-sharpe"]
)
def test_bond_and_constant_asset_get_zero_weight(name):
    close = make_random_prices(3, 80).close.assign(STALE=7.0)
    weights = backtest(name, close, window=20, bond_rate=0.02).weights
    assert (weights[["STALE", "bond"]] == 0).all(axis=None)


def test_min_variance_is_optimal_with_singular_covariance():
    for weights, returns in iterate_monthly_decisions("min-variance", window=10, shrink=0):
        covariance = returns.cov().to_numpy() * 1e4
        assert (
            weights @ covariance @ weights
            <= solve_with_slsqp(lambda w, r=covariance: w @ r @ w, 20, 1).fun + 1e-8
        )


@pytest.mark.parametrize("seed", range(3))
def test_scheduled_run_matches_on_streaming_feeds(seed):
    prices, params = (
        make_irregular_prices(seed),
        {"window": 15, "rebalance": 7, "trade_from": "2021-02-10"},
    )
    cerebro = bt.Cerebro(preload=False, stdstats=False)
    cerebro.broker.setcash(100_000)
    add_feeds(cerebro, prices)
    equity = run_strategy(cerebro, MinVariance, **params).analyzers.wealth.equity
    assert_same_curve(equity, backtest(MinVariance, prices, **params).equity)
