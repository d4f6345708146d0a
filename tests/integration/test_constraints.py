"""Caps by asset, group limits and the turnover limit, in backtests, studies and paper accounts."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from command_line import run_json_command
from general_solver import compute_turnover, solve_with_clarabel
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)
from paper_accounts import run_paper_command, run_step, slice_through_row

from btfolio.errors import RuleError, SettingError
from btfolio.paper import AccountError, account_status, orders_for
from btfolio.research import backtest, sweep, walk_forward
from btfolio.strategies import OLMAR, PortfolioStrategy

PRICES = make_random_prices(7, 60, opens=True)
GROUPS = dict(zip(PRICES.assets, "XXXYYZZ", strict=True))
MEMBERSHIP = pd.get_dummies(pd.Series(GROUPS)).to_numpy(float)
CAPS, GROUP_CAPS = np.array([0.1] + [0.3] * 6), np.array([0.35, 0.45, 0.45])
WEIGHT_LIMITS = {
    "max_weight": {"A0": 0.1, None: 0.3},
    "groups": GROUPS,
    "max_group_weight": "X:35%,0.45",
}
LIMITS = WEIGHT_LIMITS | {"max_turnover": 0.05}
MARGIN = {"allow_short": True, "max_leverage": 1.2}


class Reversion(PortfolioStrategy):
    """Market-neutral, with a gross exposure of 1.2."""

    def decide(self, prices):
        scores = prices[-2] / prices[-1] if len(prices) > 1 else np.arange(prices.shape[1])
        scores = scores - scores.mean()
        return 1.2 * scores / abs(scores).sum() if scores.any() else None


def list_rebalances(result):
    """Return the targets of the rebalances, and the weights held at their deciding closes."""
    targets, close = result.decisions.targets, result.run.prices.close
    trades = result.trades.pivot_table("shares", "fill_date", "asset", "sum")
    shares = trades.reindex_like(close).fillna(0).cumsum()
    holdings = (shares * close).div(result.equity, axis=0).to_numpy()
    rows = np.flatnonzero(targets.rebalance[: len(close)])
    return targets.weights[rows], holdings[rows]


def assert_within_weight_limits(targets):
    assert (abs(targets) <= CAPS + 1e-10).all()
    assert (abs(targets) @ MEMBERSHIP <= GROUP_CAPS + 1e-10).all()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PRICES.close.to_csv("prices.csv")
    pd.Series(GROUPS, name="desk").to_csv("groups.csv", index_label="ticker")
    return (
        "--data prices.csv --groups groups.csv --columns group=desk --max-weight A0:0.1,0.3 "
        "--max-group-weight X:0.35,0.45 --max-turnover 0.05"
    )


def test_excess_of_a_group_goes_pro_rata_to_other_targets_then_to_cash():
    options = {"groups": GROUPS, "max_group_weight": 0.4, "fill": "close"}
    result = backtest("crp", PRICES, weights="A0:0.45,A1:0.15,A3:0.1,A5:0.2", **options)
    assert result.weights.iloc[-1].tolist() == pytest.approx([0.3, 0.1, 0, 1 / 6, 0, 1 / 3, 0])
    assert not [note for note in result.notes if "limits on weights" in note]
    result = backtest("crp", PRICES, weights="A0:0.9,A3:0.1", **options)
    assert result.weights.iloc[-1].tolist() == pytest.approx([0.4, 0, 0, 0.4, 0, 0, 0])
    assert "The limits on weights leave 20% of the target in cash." in result.notes


def test_cap_on_signed_weights_keeps_each_sides_total():
    weights = "A0:0.5,A1:0.1,A2:-0.45,A3:-0.1,A4:-0.05"
    result = backtest("crp", PRICES, weights=weights, max_weight=0.3, **MARGIN)
    assert list_rebalances(result)[0][-1] == pytest.approx([0.3, 0.3, -0.3, -0.2, -0.1, 0, 0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("cwmr", "olmar", "sspo", "tco", "kelly", "denrpo", "market")),
        *((name, {}) for name in ("best-stock", "bcrp", "corn", "adaptive-ons")),
        *((name, {"window": 12}) for name in ("min-variance", "risk-parity", "hrp")),
        ("ons", {"eta": 0.3, "delta": 20}),
    ],
)
def test_rule_stays_fully_invested_within_weight_limits(name, options):
    targets, _ = list_rebalances(backtest(name, PRICES, **WEIGHT_LIMITS, **options))
    assert_within_weight_limits(targets)
    assert targets.sum(axis=1) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("strategy", "options"), [("olmar", {}), (Reversion, MARGIN)])
def test_each_rebalance_is_the_nearest_feasible_portfolio(strategy, options):
    options = options | {"rebalance": 5, "cost_bps": 10}
    result = backtest(strategy, PRICES, **LIMITS, **options)
    ideals, _ = list_rebalances(backtest(strategy, PRICES, **WEIGHT_LIMITS, **options))
    targets, holdings = list_rebalances(result)
    assert targets[0] == pytest.approx(ideals[0])
    conflict_count = 0
    for ideal, target, current in zip(ideals[1:], targets[1:], holdings[1:], strict=True):
        weights = cp.Variable(7)
        constraints = [cp.abs(weights) <= CAPS, cp.abs(weights) @ MEMBERSHIP <= GROUP_CAPS]
        constraints += [cp.norm1(weights) <= options.get("max_leverage", 1)]
        constraints += [] if "allow_short" in options else [weights >= 0]
        turnover = (cp.norm1(weights - current) + cp.abs(cp.sum(weights - current))) / 2
        min_turnover = solve_with_clarabel(turnover, constraints)
        constraints.append(turnover <= max(0.05, min_turnover + 1e-10))
        solve_with_clarabel(cp.norm2(weights - ideal), constraints)
        assert target == pytest.approx(weights.value, abs=1e-5)
        conflict_count += min_turnover > 0.05
    assert result.summary()["turnover_conflicts"] == conflict_count


def test_weight_limits_win_over_turnover_and_are_counted():
    result = backtest("crp", PRICES, **WEIGHT_LIMITS, max_turnover=0.005, rebalance=3)
    targets, holdings = list_rebalances(result)
    conflict_count = (compute_turnover(targets, holdings)[1:] > 0.005 + 1e-9).sum()
    assert_within_weight_limits(targets)
    assert 0 < conflict_count < len(targets) - 1
    assert result.summary()["turnover_conflicts"] == conflict_count
    assert any(
        note.startswith(f"At {conflict_count} rebalances, restoring") for note in result.notes
    )


@pytest.mark.parametrize("name", ["cwmr", "tco", "kelly", "blend"])
def test_turnover_after_the_first_purchase_is_limited(name):
    result = backtest(name, PRICES, max_turnover=0.02, fill="close")
    traded = result.account_history.traded / result.equity.to_numpy()[:-1] / 2
    assert traded[0] == pytest.approx(0.5)
    assert 0 < traded[1:].max() <= 0.02 + 1e-9
    assert result.summary()["turnover_conflicts"] == 0


def test_first_purchase_after_a_start_in_cash_is_exempt_and_a_second_is_not():
    table = pd.DataFrame({"A0": [0, 0.8, 0, 0, 0, 0, 0.8]}, PRICES.dates[:14:2])
    targets, _ = list_rebalances(backtest("replay", PRICES, weights=table, max_turnover=0.5))
    assert targets[[0, 1, -1], 0] == pytest.approx([0, 0.8, 0.5])


def test_forced_sale_is_exempt_from_max_turnover():
    members = pd.DataFrame({"ticker": ["A0", "A1"], "start": None, "end": [None, PRICES.dates[9]]})
    weights = backtest("crp", PRICES, members=members, max_turnover=0.01, fill="close").weights
    assert weights["A1"].iloc[8] > 0.4
    assert weights.iloc[11].tolist() == pytest.approx([1] + [0] * 6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("strategy", "options"), [("olmar", {}), (Reversion, MARGIN)])
def test_engines_agree_as_assets_come_and_go(strategy, options, seed):
    options = LIMITS | options | {"rebalance": 1 + 2 * seed, "cost_bps": 10}
    prices = make_irregular_prices(seed, 80)
    array, *cerebro_results = (
        backtest(strategy, prices, **options, **path) for path in ENGINE_OPTIONS
    )
    assert_within_weight_limits(array.decisions.targets.weights[array.first : len(prices)])
    for cerebro_result in cerebro_results:
        assert_same_curve(cerebro_result.equity, array.equity)
        assert cerebro_result.rule_counts == array.rule_counts


def test_rank_weights_its_selection_within_the_limits():
    scores = pd.DataFrame([range(7)], PRICES.dates[:1], PRICES.assets)
    options = {"window": 12, "groups": GROUPS, "max_group_weight": 0.4, "max_weight": "A6:0.05"}
    options |= {"rebalance": "once", "fill": "close"}
    ranked = backtest("rank", PRICES, scores=scores, top=6, weighting="min-variance", **options)
    expected = backtest("min-variance", PRICES, assets=PRICES.assets[1:], **options)
    assert_same_curve(ranked.equity, expected.equity)


def test_own_cerebro_takes_the_limits():
    cerebro = build_user_cerebro(PRICES, preload=False)
    equity = run_strategy(cerebro, OLMAR, rebalance=3, **LIMITS).analyzers.wealth.equity
    assert_same_curve(equity, backtest(OLMAR, PRICES, rebalance=3, **LIMITS).equity)


def test_blend_applies_weight_limits_in_each_sleeve():
    result = backtest("blend", PRICES, **WEIGHT_LIMITS, fill="close")
    assert_within_weight_limits(result.weights.to_numpy())


def test_command_line_equals_python(files):
    summary = run_json_command(f"--strategy olmar {files}")
    assert summary["wealth"] == pytest.approx(backtest("olmar", PRICES.close, **LIMITS).wealth)
    assert summary["params"]["groups"] == "groups.csv"
    assert run_json_command("inspect groups.csv --kind groups --columns group=desk")["rows"][3] == {
        "asset": "A3",
        "group": "Y",
    }


def test_sweep_varies_the_limits():
    grid = {"max_group_weight": [0.34, 0.5], "max_turnover": [0.02, 0.2], "cost_bps": [0, 50]}
    table = sweep("olmar", PRICES, grid=grid, groups=GROUPS, workers=1)
    for row in table.to_dict("records"):
        expected = backtest("olmar", PRICES, groups=GROUPS, **{key: row[key] for key in grid})
        assert row["wealth"] == pytest.approx(expected.wealth)


def test_walk_forward_limits_turnover_when_it_switches_settings():
    options = {"train": 10, "test": 5, "max_turnover": 0.02, "fill": "close"}
    result = walk_forward("olmar", PRICES, grid={"window": [2, 9]}, **options).result
    assert len(result.run.segments) > 1
    assert (result.account_history.traded / result.equity[:-1])[1:].max() <= 0.04 + 1e-9


def test_orders_are_limited_from_the_given_holdings():
    closes = PRICES.close.iloc[-1]
    holdings = {name: 1000 / closes[name] for name in PRICES.assets} | {"cash": 0}
    for rebalance_now in (False, True):
        orders = orders_for("olmar", PRICES, holdings, rebalance_now=rebalance_now, **LIMITS).orders
        assert orders.value.clip(0).sum() == pytest.approx(7000 * (3 / 7 - 0.35))
        assert orders.set_index("asset").target["A0"] <= 0.1


def test_paper_account_matches_backtest_and_detects_a_changed_group(tmp_path):
    account, options = tmp_path / "account", LIMITS | {"rebalance": 2}
    for row in range(20, 28):
        run_step(account, slice_through_row(PRICES, row), OLMAR, **options)
    prices = slice_through_row(PRICES, 27)
    expected = backtest(OLMAR, prices, trade_from=PRICES.dates[21], **options).equity
    assert list(account_status(account)["history"].values()) == pytest.approx(expected.tolist())
    prices = slice_through_row(PRICES, 28)
    with pytest.raises(AccountError, match="the group of A0 was X and is now Y"):
        run_step(account, prices, OLMAR, **options | {"groups": GROUPS | {"A0": "Y"}})
    assert run_step(account, prices, OLMAR, **options | {"groups": GROUPS | {"NEW": "Y"}}).new_bars


def test_paper_command_stores_the_limits_and_both_costs(files, tmp_path, monkeypatch):
    account, costs = tmp_path / "account", ["--commission", "flat:1", "--cost-bps", 5]
    ends = [f"{date:%F}" for date in PRICES.dates[20:24]]
    arguments = "step", "--account", account, "--end"
    run_paper_command(*arguments, ends[0], "--strategy", "olmar", *files.split(), *costs)
    monkeypatch.chdir(tmp_path.parent)
    for end in ends[1:]:
        run_paper_command(*arguments, end)
    options = {"trade_from": ends[1], "end": ends[-1], "commission": "flat:1", "cost_bps": 5}
    expected = backtest("olmar", PRICES.close, **options, **LIMITS)
    assert account_status(account)["equity"] == pytest.approx(expected.equity.iloc[-1])


def test_bond_and_assets_that_are_never_members_need_no_group():
    members = pd.DataFrame({"ticker": ["A0", "A1", "bond"], "start": None, "end": None})
    options = {"groups": {"A0": "X", "A1": "Y"}, "max_group_weight": {"X": 0.2}, "bond_rate": 0.02}
    weights = backtest("crp", PRICES, members=members, fill="close", **options).weights
    assert weights[["A0", "A1", "bond"]].iloc[-1].tolist() == pytest.approx([0.2, 0.4, 0.4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"A0": "X"}, "max_group_weight": 1}, "groups=1 asset .* no group for A1"),
        ({"groups": GROUPS, "max_group_weight": 0.3}, "meets max_group_weight=0.3: at most 90%"),
        ({"max_weight": "A0:0.2,0.1"}, "meets max_weight=A0:0.2,0.1: at most 80%"),
        ({"groups": GROUPS, "max_group_weight": "W:0.3"}, "Unknown group in max_group_weight 'W'"),
        ({"max_weight": {"B0": 0.3}}, "Unknown asset in max_weight 'B0'"),
        ({"max_group_weight": 0.3}, "max_group_weight=0.3 requires the group"),
        ({"groups": GROUPS}, "groups=7 assets in 3 groups has no effect"),
        ({"max_weight": "A0:0.1,A0:0.2"}, "max_weight must give each name one.*'A0:0.1,A0:0.2'"),
        ({"max_weight": {"A0": -0.1}}, "max_weight must give each name one fraction"),
        ({"groups": GROUPS, "max_group_weight": 30}, "max_group_weight must be a .*, not 30"),
        ({"max_turnover": 20}, "max_turnover must be a fraction such as 0.2, not 20"),
        ({"max_turnover": -0.1}, "max_turnover must be .*, not -0.1"),
    ],
)
def test_invalid_limits_name_the_parameter_and_value(options, message):
    with pytest.raises(SettingError, match=message):
        backtest("crp", PRICES, **options)


@pytest.mark.parametrize("options", [LIMITS, {"target_volatility": 0.01, "max_leverage": 1.5}])
@pytest.mark.parametrize("first_weight", [-0.2, np.nan, 2])
def test_limits_do_not_hide_invalid_weights(first_weight, options):
    class Invalid(PortfolioStrategy):
        def decide(self, prices):
            return [first_weight if len(prices) > 30 else 0.1] + [0.1] * 6

    with pytest.raises(RuleError, match="Invalid gave"):
        backtest(Invalid, PRICES, **options)
