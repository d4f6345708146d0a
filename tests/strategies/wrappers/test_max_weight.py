"""Where the excess over `max_weight` goes, and the note on the cash that it leaves."""

import numpy as np
import pytest
from general_solver import solve_with_slsqp
from markets import ENGINE_OPTIONS, make_ragged_prices, make_random_prices

from btfolio.errors import RuleError
from btfolio.research import backtest
from btfolio.strategies import PortfolioStrategy

CLOSE = make_random_prices(8, 70).close
CAP_AWARE_RULES = [
    *((name, {}) for name in ("cwmr", "pamr", "wmamr", "olmar", "rmr", "rprt", "tco", "ppt")),
    *((name, {}) for name in ("aictr", "sspo", "ons", "adaptive-ons", "spolc", "bk", "bnn")),
    *((name, {}) for name in ("corn", "best-stock", "bcrp", "kelly", "denrpo")),
    ("cwmr", {"sample": True}),
    ("ons", {"eta": 0.3, "delta": 20}),
    ("min-variance", {"window": 12}),
    ("risk-parity", {"window": 12}),
]


class FixedWeights(PortfolioStrategy):
    params = dict(weights=None)

    def decide(self, prices):
        return self.p.weights


def run_backtest(strategy, prices=CLOSE, **options):
    return backtest(strategy, prices, fill="close", **options)


def get_targets(result):
    return result.decisions.targets.weights[result.first : len(result.decisions.targets)]


def get_cap_notes(result):
    return [note for note in result.notes if note.startswith("A cap of")]


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_excess_of_a_fixed_mix_goes_to_cash(path):
    result = run_backtest("crp", weights="A0:0.6,A1:0.4", max_weight=0.4, **path)
    assert result.weights.iloc[-1].tolist() == pytest.approx([0.4, 0.4] + [0] * 6)
    assert get_cap_notes(result) == [
        "A cap of 40% on 2 assets lets only 80% be invested, which leaves 20% of the target "
        "in cash."
    ]


def test_top_ten_under_five_percent_holds_ten_assets():
    options = {"top": 10, "window": 20, "skip": 0, "max_weight": 0.05}
    result = run_backtest("momentum", make_random_prices(40), **options)
    assert ((get_targets(result) > 0).sum(axis=1) == 10).all()
    assert get_targets(result).sum(axis=1) == pytest.approx(0.5)
    assert "leaves 50%" in get_cap_notes(result)[0]


def test_rounding_error_in_a_target_receives_no_excess():
    result = run_backtest(FixedWeights, weights=[0.9, 1e-9] + [0] * 6, max_weight=0.4)
    assert result.weights.iloc[-1].tolist() == pytest.approx([0.4] + [0] * 7, abs=1e-8)
    assert "on 1 asset lets only 40% be invested, which leaves 50%" in get_cap_notes(result)[0]


def test_cash_that_the_rule_chose_has_no_cap_note():
    result = run_backtest(FixedWeights, weights=[0.4, 0.4] + [0] * 6, max_weight=0.4)
    assert not get_cap_notes(result)


def test_cap_does_not_hide_weights_that_sum_above_one():
    with pytest.raises(RuleError, match="sum to 2"):
        run_backtest(FixedWeights, weights=[1, 1] + [0] * 6, max_weight=0.4)


def test_cap_note_ignores_training_bars():
    close = CLOSE.iloc[:, :3].copy()
    close.iloc[:20, 2] = np.nan
    assert "That is the maximum" in get_cap_notes(run_backtest("crp", close, max_weight=0.4))[0]
    assert not get_cap_notes(run_backtest("crp", close, max_weight=0.4, trade_from=close.index[30]))


@pytest.mark.parametrize(("name", "options"), [*CAP_AWARE_RULES, ("market", {})])
class TestCapAwareRules:
    @pytest.mark.parametrize("max_weight", [0.125, 0.2, 0.3])
    def test_feasible_cap_leaves_no_cash(self, name, options, max_weight):
        result = run_backtest(name, max_weight=max_weight, **options)
        assert get_targets(result).max() <= max_weight
        assert get_targets(result).sum(axis=1) == pytest.approx(1)
        assert not get_cap_notes(result)

    def test_infeasible_cap_holds_every_asset_and_reports_cash(self, name, options):
        result = run_backtest(name, max_weight=0.1, **options)
        assert get_targets(result) == pytest.approx(0.1)
        assert get_cap_notes(result) == [
            "A cap of 10% on 8 assets lets only 80% be invested, which leaves 20% of the target "
            "in cash."
        ]

    @pytest.mark.no_jit
    def test_column_order_does_not_change_targets(self, name, options):
        options = options | {"sample": False} if "sample" in options else options
        forward = run_backtest(name, max_weight=0.3, **options)
        reverse = run_backtest(name, CLOSE.iloc[:, ::-1], max_weight=0.3, **options)
        np.testing.assert_allclose(get_targets(reverse)[:, ::-1], get_targets(forward), atol=1e-6)

    @pytest.mark.no_jit
    def test_changing_assets_invest_all_that_the_cap_allows(self, name, options):
        close = CLOSE.iloc[:, :5].copy()
        close.iloc[20:, :2] = np.nan
        close.iloc[:40, 4] = np.nan
        targets = get_targets(run_backtest(name, close, max_weight=0.4, **options))
        assert targets.max() <= 0.4
        assert targets[-8:].sum(axis=1) == pytest.approx(1)
        assert targets[-35:-31].sum(axis=1) == pytest.approx(0.8)

    def test_engines_agree_on_ragged_prices(self, name, options):
        array, portfolio = (
            run_backtest(name, make_ragged_prices(), max_weight=0.3, **options, **path)
            for path in ENGINE_OPTIONS[:2]
        )
        np.testing.assert_allclose(portfolio.equity, array.equity, rtol=1e-9)
        assert get_cap_notes(portfolio) == get_cap_notes(array)


@pytest.mark.parametrize("name", ["market", "kelly", "min-variance"])
def test_excess_never_buys_the_bond(name):
    options = {"window": 12} if name == "min-variance" else {}
    result = run_backtest(name, max_weight=0.12, bond_rate=0.02, **options)
    assert (result.weights["bond"] == 0).all()
    assert "on 8 assets lets only 96%" in get_cap_notes(result)[0]


def test_best_stock_fills_the_best_assets_in_order():
    ranked = (CLOSE.iloc[-1] / CLOSE.iloc[0]).sort_values(ascending=False).index
    weights = run_backtest("best-stock", max_weight=0.4).weights.iloc[-1]
    assert weights[ranked].tolist() == pytest.approx([0.4, 0.4, 0.2] + [0] * 5)


def test_pamr_fills_the_worst_performers_in_order():
    ranks = CLOSE.pct_change()[1:].to_numpy().argsort(axis=1).argsort(axis=1)
    targets = get_targets(run_backtest("pamr", max_weight=0.4, eps=0))[1:]
    assert np.mean(np.isclose(targets, (1 - 0.4 * ranks).clip(0, 0.4)).all(axis=1)) > 0.5
    assert (targets[ranks == 0] == 0.4).all()


def test_capped_ons_matches_slsqp():
    relatives = (CLOSE / CLOSE.shift()).to_numpy()[1:]
    targets = get_targets(run_backtest("ons", max_weight=0.2, delta=5))
    gradients = relatives / (targets[:-1] * relatives).sum(axis=1, keepdims=True)
    hessian, linear = np.eye(8) + gradients.T @ gradients, 5 * 2 * gradients.sum(axis=0)
    expected = solve_with_slsqp(
        lambda weights: weights @ hessian @ weights / 2 - (linear - linear.mean()) @ weights, 8, 0.2
    )
    assert targets[-1].max() == pytest.approx(0.2)
    np.testing.assert_allclose(targets[-1], expected.x, atol=1e-5)
