"""`rank` on a table of scores: alignment, stale and missing scores, files and paper accounts."""

import shlex

import numpy as np
import pandas as pd
import pytest
from command_line import run_json_command
from markets import ENGINE_OPTIONS, assert_same_curve, make_random_prices
from paper_accounts import assert_matches_backtest, run_paper_command, run_step, slice_through_row

from btfolio.errors import DataError, RuleError, SettingError
from btfolio.feeds import Prices
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest, check_look_ahead, sweep
from btfolio.strategies import Rank
from btfolio.strategies.ranking.rank import RankRule

PRICES = make_random_prices(6, 160)
MONTH_ENDS = PRICES.dates[~PRICES.dates.to_period("M").duplicated(keep="last")][:-1]
SCORES = pd.DataFrame(
    np.random.default_rng(0).normal(size=(len(MONTH_ENDS), 6)).round(4), MONTH_ENDS, PRICES.assets
).rename_axis("date")
OPTIONS = {"top": 2, "rebalance": "month-end"}


def run_rank(scores, **options):
    return backtest(Rank, PRICES, scores=scores, **OPTIONS | options)


def assert_holds_top_two(result, scores):
    expected = (scores.rank(axis=1, ascending=False) <= 2) / 2
    np.testing.assert_array_equal(result.weights.loc[scores.index], expected)


def find_note(result, text):
    return next((note for note in result.summary()["notes"] if text in note), None)


@pytest.mark.parametrize("engine", ENGINE_OPTIONS)
def test_scores_are_aligned_by_date_and_label(engine):
    shuffled = SCORES.iloc[::-1, ::-1].rename(columns=str.lower).assign(OTHER=9.0)
    result = run_rank(shuffled, **engine)
    assert result.weights.index[0] == MONTH_ENDS[0]
    assert_holds_top_two(result, SCORES)
    assert "OTHER" in find_note(result, "not among the traded assets")


@pytest.mark.parametrize("layout", ["wide", "long", "transposed", "months"])
def test_file_gives_the_result_of_the_frame(tmp_path, layout):
    tables = {
        "wide": SCORES,
        "long": SCORES.rename_axis(columns="ticker").stack().rename("signal"),
        "transposed": SCORES.T,
        "months": SCORES.to_period("M"),
    }
    tables[layout].to_csv(path := tmp_path / "scores.csv")
    assert_same_curve(run_rank(path).equity, run_rank(SCORES).equity)


def test_row_dated_on_a_weekend_is_not_used_on_the_friday_before():
    result = run_rank(SCORES.set_axis(MONTH_ENDS + pd.offsets.MonthEnd(0)))
    expected = SCORES.copy()
    expected.loc[["2020-02-28", "2020-05-29"]] = SCORES.shift(1)
    assert_holds_top_two(result, expected)
    assert find_note(result, "At 2 rebalances, the next row")


def test_month_label_is_not_used_on_weekly_bars_before_the_month_has_ended():
    fridays = Prices(PRICES.close[PRICES.dates.day_of_week == 4])
    weights = backtest(Rank, fridays, scores=SCORES.to_period("M"), **OPTIONS).weights
    assert set(weights.loc["2020-03-27"].nlargest(2).index) == {*SCORES.iloc[1].nlargest(2).index}


def test_intraday_bars_get_the_scores_of_a_date_at_its_last_bar():
    times = pd.DatetimeIndex(
        [f"2020-01-0{day} {hour}:00" for day in (6, 7, 8) for hour in (10, 16)]
    )
    prices = Prices(PRICES.close.iloc[:6, :2].set_axis(times))
    scores = pd.DataFrame({"A0": [1, 0], "A1": [0, 1]}, times[[0, 2]].normalize())
    assert backtest(Rank, prices, scores=scores, top=1).weights["A0"].tolist() == [1, 1, 0, 0, 0]


def test_missing_and_stale_scores_exclude_the_asset_and_are_counted():
    scores = SCORES.iloc[:4].copy()
    scores.loc[MONTH_ENDS[1], scores.iloc[1].idxmax()] = np.nan
    result = run_rank(scores)
    assert_holds_top_two(result, scores.reindex(MONTH_ENDS, method="ffill", limit=1))
    assert find_note(result, "has 1 missing and 12 stale scores at 3 rebalances")
    assert result.summary().items() >= {"missing_scores": 1, "stale_scores": 12}.items()


def test_max_age_carries_the_latest_score_of_each_asset():
    scores = SCORES.mask(np.random.default_rng(1).random(SCORES.shape) < 0.3)
    assert_holds_top_two(run_rank(scores, max_age=40), scores.ffill(limit=1))


def test_check_look_ahead_truncates_the_scores():
    class CentredRule(RankRule):
        def check_parameters(self):
            super().check_parameters()
            self.ranking = self.ranking._replace(min_score=self.p.scores.scores.max() - 2)

    class Centred(Rank):
        rule_class = CentredRule

    rising_scores = SCORES.add(np.arange(len(SCORES)), axis=0)
    check_look_ahead(Rank, PRICES, scores=rising_scores.to_period("M"), cuts=4, **OPTIONS)
    with pytest.raises(RuleError, match="looks ahead"):
        check_look_ahead(Centred, PRICES, scores=rising_scores, cuts=4, **OPTIONS)


def test_command_line_reads_the_scores_with_their_own_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PRICES.close.to_csv("prices.csv")
    long = SCORES.rename_axis(columns="ticker").stack().to_frame("quality").assign(size=1.0)
    long.to_csv("factors.csv")
    summary = run_json_command(
        "--strategy rank --data prices.csv --param scores=factors.csv --param top=2 "
        "--columns score=quality --rebalance month-end"
    )
    assert summary["wealth"] == pytest.approx(run_rank(SCORES).wealth)
    report = run_json_command("inspect factors.csv --kind scores --columns score=quality")
    assert report["result"]["names"] == PRICES.assets


def test_sweep_shares_the_scores():
    table = sweep(Rank, PRICES, {"top": [1, 2]}, scores=SCORES, rebalance="month-end", workers=1)
    expected = [run_rank(SCORES, top=top).wealth for top in (1, 2)]
    np.testing.assert_allclose(sorted(table["wealth"]), sorted(expected))


@pytest.mark.parametrize(
    ("scores", "error", "message"),
    [
        (SCORES.add_prefix("X"), SettingError, "None of the assets in the table of scores"),
        (SCORES.shift(400, "D"), SettingError, "needs a row of the table of scores"),
        (SCORES.replace(SCORES.iloc[0, 0], np.inf), DataError, "Put a number there"),
        (pd.concat([SCORES, SCORES + 1]), DataError, "two different values"),
        (3, SettingError, "scores takes a file or DataFrame"),
    ],
)
def test_unusable_scores_are_rejected(scores, error, message):
    with pytest.raises(error, match=message):
        run_rank(scores)


def test_paper_account_on_a_growing_file_equals_the_backtest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first_options = shlex.split(
        "--strategy rank --data prices.csv --param scores=scores.csv --param top=2 "
        "--rebalance month-end --calendar 24/5 --cost-bps 10"
    )
    for row in range(40, 46):
        PRICES.close.iloc[: row + 1].to_csv(tmp_path / "prices.csv")
        SCORES.loc[: PRICES.dates[row]].to_csv(tmp_path / "scores.csv")
        run_paper_command("step", "--account", tmp_path / "account", *first_options)
        monkeypatch.chdir(tmp_path.parent)
        first_options = []
    prices = slice_through_row(PRICES, 45)
    assert_matches_backtest(tmp_path / "account", prices, 40, Rank, scores=SCORES, **OPTIONS)


@pytest.mark.parametrize("late_row", [42, 44])
def test_late_scores_are_traded_once_at_the_next_step(tmp_path, late_row):
    def step(row, scores):
        broker = LocalBroker(tmp_path / "account", calendar="24/5")
        return run_step(broker, slice_through_row(PRICES, row), Rank, scores=scores, **OPTIONS)

    assert PRICES.dates[42] == MONTH_ENDS[1]
    for row in range(40, 43):
        step(row, SCORES[:1])
    orders = [bool(step(row, SCORES).orders) for row in range(late_row, late_row + 3)]
    assert orders == [True, False, False]
    assert account_status(tmp_path / "account")["positions"].keys() == {
        *SCORES.iloc[1].nlargest(2).index
    }


def test_resample_is_rejected_with_table_of_scores():
    with pytest.raises(SettingError, match="resample='weekly' would move the dates of scores"):
        run_rank(SCORES.to_period("M"), resample="weekly")


def test_text_column_of_wide_table_is_rejected():
    with pytest.raises(DataError, match="column A1 has 'high'"):
        run_rank(SCORES.assign(A1="high"))


def test_safe_asset_is_held_once_scores_are_stale():
    result = run_rank(SCORES.iloc[:2], safe_assets="A0")
    assert result.weights["A0"].iloc[-1] == pytest.approx(1)
