"""Tests of the learners against reference updates, and on markets with a known optimal policy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from scipy.signal import lfilter

from btfolio.core.config import FILLS
from btfolio.feeds import Prices
from btfolio.research import backtest
from btfolio.research.seeds import run_seeds

DATES = pd.bdate_range("1999-12-31", periods=4257)
TRAINING_BARS = 2263
LEARNERS = ["model-based", "q-learning", "linear-q", "neural-q"]

parametrize_learners = pytest.mark.parametrize("learner", LEARNERS)


@cache
def make_ar1_prices(coefficient, seed, trading_coefficient=None):
    """Return prices with AR(1) returns, 1% noise and the bond's drift.

    `trading_coefficient`, if given, replaces `coefficient` after the training bars.
    """
    noise = np.random.default_rng(10_000 + seed).normal(0, 0.01, len(DATES))
    returns, changed = (
        lfilter([1], [1, -c], noise) for c in (coefficient, trading_coefficient or coefficient)
    )
    returns[TRAINING_BARS:] = changed[TRAINING_BARS:]
    close = 100 * np.cumprod(1 + returns) * 1.02 ** ((DATES - DATES[0]).days.to_numpy() / 365.25)
    return Prices(pd.DataFrame({"stock": close}, DATES), trade_from=DATES[TRAINING_BARS + 1])


def compute_median_metrics(learner, coefficient, paths=20, trading_coefficient=None, **options):
    runs = (
        backtest(
            learner,
            make_ar1_prices(coefficient, seed, trading_coefficient),
            seed=seed,
            fill="close",
            **options,
        ).measures
        for seed in range(paths)
    )
    return pd.DataFrame(runs)[["sharpe", "wealth", "turnover"]].astype(float).median()


def compute_returns(prices):
    return prices.with_bond().close.pct_change().dropna().to_numpy().T


def compute_rewards(prices, fill):
    """Return the stock's and the bond's returns between fills, and the bars until a fill."""
    table = prices.with_bond().open if fill == "open" else prices.with_bond().close
    return *table.pct_change().dropna().to_numpy().T, int(fill != "close")


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("update", "bps"), [("taken", 0), ("taken", 30), ("all", 30)])
def test_q_learning_matches_watkins_update_on_state_and_position(update, bps, fill):
    prices, training_count = make_random_prices(1, 601, opens=True), 300
    returns, (stock, bond, delay) = compute_returns(prices)[0], compute_rewards(prices, fill)
    digits = np.searchsorted(np.quantile(returns[:training_count], [1 / 3, 2 / 3]), returns)
    weights, random = np.arange(6) / 5, np.random.default_rng(7)
    fees = bps / 1e4 * np.abs(weights - weights[:, None])
    q = np.zeros((3, 3, 6, 6)) - fees
    for first_row, last_row, epsilon in [
        (1, training_count - 1, 0.4),
        (training_count - 1, 599, 0.01),
    ]:
        action, actions = 0, {}
        for t in range(first_row, last_row + 1):
            state, draw = (digits[t - 1], digits[t]), random.random()
            action = int(draw / epsilon * 6) if draw < epsilon else q[state][action].argmax()
            actions[t], decided = action, t - delay
            if first_row <= decided and t < last_row:
                state = digits[decided - 1], digits[decided]
                next_values = q[digits[decided], digits[decided + 1]].max(axis=1)
                targets = (
                    weights * stock[t + 1] + (1 - weights) * bond[t + 1] - fees + 0.9 * next_values
                )
                credited = slice(None) if update == "all" else actions[decided]
                q[state][:, credited] += 0.1 * (targets - q[state])[:, credited]
    options = dict(mem=2, gamma=0.9, seed=7, update=update, cost_bps=bps, fill=fill)
    result = backtest("q-learning", prices, **options)
    np.testing.assert_array_equal(
        result.decisions.targets.weights[training_count:601, 0], weights[list(actions.values())]
    )


@pytest.mark.parametrize("fill", ["close", "next-close"])
def test_model_based_with_fees_matches_value_iteration(fill):
    prices, fee = make_ar1_prices(-0.1, 0), 0.0003
    agent = backtest("model-based", prices, cost_bps=3, online=False, fill=fill).rule.agent
    stock, bond = compute_returns(prices)[:, :TRAINING_BARS]
    delay = int(fill != "close")
    up = (stock > 0).astype(int)[: TRAINING_BARS - delay]
    rewards = pd.DataFrame({"bond": bond, "stock": stock})[1 + delay :].groupby(up[:-1]).mean()
    transition_matrix = pd.crosstab(up[:-1], up[1:], normalize="index").to_numpy()
    state_values = np.zeros((2, 2))
    for _ in range(3000):
        actions = rewards.to_numpy() + 0.99 * transition_matrix @ state_values
        state_values = (actions[:, None, :] - fee * (1 - np.eye(2))).max(axis=2)
    np.testing.assert_allclose(agent.values[:, 1], actions[:, 1] - actions[:, 0], atol=1e-10)


@pytest.mark.parametrize("learner", ["linear-q", "neural-q"])
def test_function_approximation_converges_to_true_slope(learner):
    """With gamma=0 and a small eta it is least squares, and the true slope is known."""
    prices = make_ar1_prices(-0.2, 0)
    options = dict(online=False, mem=1, gamma=0.0, eta=2e-4, passes=40, fill="close")
    agent = backtest(learner, prices, **options).rule.agent
    inputs = np.array([[1.0, 1.0], [1.0, -1.0]])
    if learner == "neural-q":
        inputs = np.c_[[1, 1], np.tanh(inputs @ agent.hidden_weights.T)]
    after_rise, after_fall = inputs @ (agent.output_weights[1] - agent.output_weights[0])
    assert (after_rise - after_fall) / 2 == pytest.approx(-0.2, abs=0.05)
    max_weights = [
        np.abs(backtest(learner, passes=passes, online=False).rule.agent.output_weights).max()
        for passes in (50, 100)
    ]
    assert max_weights[1] < 1.5 * max_weights[0] < 5


@pytest.mark.parametrize("fill", FILLS)
def test_linear_q_matches_semi_gradient_update(fill):
    prices = make_random_prices(1, 201, opens=True)
    returns, (stock, bond, delay) = compute_returns(prices)[0], compute_rewards(prices, fill)
    mean_square = np.mean(returns[:100] ** 2)
    variances = lfilter([0.06], [1, -0.94], returns**2, zi=[0.94 * mean_square])[0]
    inputs = np.c_[np.ones(200), np.clip(returns / variances**0.5, -3, 3)]
    rewards, expected = np.c_[bond, stock] / mean_square**0.5, np.zeros((2, 2))
    for t in [*range(99 - delay), *range(99, 199 - delay)]:
        targets = rewards[t + 1 + delay] + 0.9 * (expected @ inputs[t + 1]).max()
        expected += 0.01 * np.outer(targets - expected @ inputs[t], inputs[t])
    agent = backtest("linear-q", prices, mem=1, eta=0.01, passes=1, fill=fill).rule.agent
    np.testing.assert_allclose(agent.output_weights, expected, atol=1e-12)


@parametrize_learners
@pytest.mark.parametrize("fill", ["open", "next-close"])
def test_learner_trades_the_return_that_follows_its_fill(learner, fill):
    """A rise predicts a further rise to the next close, but a fall from one fill to the next."""
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(DATES)))
    if fill == "open":
        returns = lfilter([1], [1, -0.3], noise.sum(axis=0))
        overnight = 0.8 * np.r_[0, returns[:-1]] + noise[0]
        close = pd.DataFrame({"stock": 100 * np.exp(returns.cumsum())}, DATES)
        prices = Prices(close, close.mul(np.exp(overnight - returns), axis=0))
    else:
        returns = lfilter([1, 0.9, -0.7], [1], noise[0])
        prices = Prices(pd.DataFrame({"stock": 100 * np.exp(returns.cumsum())}, DATES))
    memory = {} if learner == "model-based" else {"mem": 1}
    stock_weights = backtest(learner, prices, fill=fill, **memory).weights["stock"]
    assert np.corrcoef(stock_weights, returns[-len(stock_weights) :])[0, 1] < -0.2


def test_walmart_seed_distribution_covers_published_return():
    """The paper's 5.2% a year is well inside the range; its first model stays in the bond."""
    table = run_seeds("q-learning", seeds=300)
    assert 0.25 < (table["annual_return"] > 0.052).mean() < 0.75
    low, high = table["annual_return"].quantile([0.05, 0.95])
    assert high - low == pytest.approx(0.063, abs=0.01)
    assert table["volatility"].median() == pytest.approx(0.082, abs=0.004)
    as_written = run_seeds("model-based", seeds=300, update="taken")
    assert as_written["annual_return"].median() == pytest.approx(0.02, abs=0.001)


@parametrize_learners
def test_learner_detects_synthetic_signal(learner):
    """The true rule has a Sharpe ratio of 1.8."""
    assert compute_median_metrics(learner, -0.2).sharpe > (0.8 if learner == "q-learning" else 1.55)


@parametrize_learners
def test_learner_has_zero_sharpe_on_noise(learner):
    """One path's Sharpe ratio has a deviation of 0.36, so this median has one of 0.045."""
    assert abs(compute_median_metrics(learner, 0.0, paths=100).sharpe) < 0.1


@parametrize_learners
def test_cost_aware_raises_wealth_when_signal_is_below_fees(learner):
    aware, unaware = (
        compute_median_metrics(learner, -0.05, paths=50, cost_bps=10, cost_aware=flag)
        for flag in (True, False)
    )
    assert aware.turnover < unaware.turnover
    assert aware.wealth > unaware.wealth


@parametrize_learners
def test_cost_aware_trades_signal_above_fees(learner):
    metrics = compute_median_metrics(learner, -0.3, paths=5, cost_bps=2)
    assert metrics.turnover > 100
    assert metrics.sharpe > 1


@parametrize_learners
def test_cost_aware_has_no_effect_without_costs(learner):
    assert backtest(learner).wealth == backtest(learner, cost_aware=False).wealth


@parametrize_learners
def test_only_online_learning_detects_signal_that_starts_in_trading(learner):
    frozen, online = (
        compute_median_metrics(learner, 0.0, paths=40, trading_coefficient=-0.3, online=flag).sharpe
        for flag in (False, True)
    )
    assert online > max(frozen, 0) + 0.3


@pytest.mark.parametrize(
    ("learner", "table"),
    [("model-based", "rewards"), ("q-learning", "values"), ("neural-q", "output_weights")],
)
def test_offline_learner_parameters_are_constant_in_trading(learner, table):
    early, late = (
        getattr(backtest(learner, end=end, online=False, forget=0.001).rule.agent, table)
        for end in ("2009-01-05", None)
    )
    np.testing.assert_array_equal(early, late)


@parametrize_learners
def test_forgetting_improves_sharpe_after_regime_change(learner):
    without_forgetting, with_forgetting = (
        compute_median_metrics(
            learner, -0.2, paths=10, trading_coefficient=0.2, forget=share
        ).sharpe
        for share in (0, 0.005)
    )
    assert with_forgetting > without_forgetting


def test_epsilon_decay_converges_to_greedy_policy():
    options = dict(online=False, update="all")
    greedy = backtest("q-learning", epsilon_trade=0, **options).weights["WMT"]
    decaying = backtest("q-learning", epsilon_trade=1, epsilon_decay=0.98, **options).weights["WMT"]
    differs = (greedy != decaying).to_numpy()
    assert differs[:20].mean() > 0.5
    assert not differs[600:].any()


def test_cost_aware_learner_trades_only_when_target_changes():
    result = backtest("q-learning", cost_bps=10)
    targets = result.decisions.targets.weights[TRAINING_BARS : TRAINING_BARS + 1993, 0]
    changes = result.weights.index[:-1][np.diff(targets, prepend=0) != 0]
    assert list(result.trades.query("asset == 'WMT'")["decision_date"]) == list(changes)
