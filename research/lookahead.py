"""A check that a strategy's decisions do not depend on future bars."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..core.prices import format_timestamp
from ..errors import RuleError
from ..feeds.scores import ScoreTable
from ..feeds.sources import PriceSource
from .run import Run
from .signatures import StrategySource, allow_user_parameters
lazy from .keywords import RunKeywords

TOLERANCE = 1e-9


@allow_user_parameters
def check_look_ahead(
    strategy: StrategySource,
    prices: PriceSource | None = None,
    *,
    cuts: int = 12,
    **options: Unpack[RunKeywords],
) -> None:
    """Rerun a strategy on truncated data, and verify that no earlier decision changes.

    The prices are truncated, and so is each parameter that is a table of scores, or a DataFrame or
    Series indexed by time. The check does not cover a file or global table that the rule reads
    itself. For a strategy that runs in Cerebro, the data is never truncated before the last
    listing.

    Args:
        strategy: A strategy class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Any source that `load_prices` accepts.
        cuts: The number of dates at which to truncate the data.
        options: The options of `backtest`.

    Raises:
        RuleError: A decision depends on later bars, or differs between two identical runs.
    """
    full_run = Run.from_options(strategy, prices, **options)
    expected, name = full_run.compute_decisions().targets, full_run.strategy.get_label()
    dates = full_run.prices.dates

    def find_first_change(row_count: int) -> int | None:
        observed = full_run.observed and full_run.observed.head(row_count)
        truncated_prices, market = full_run.prices.head(row_count), full_run.market.head(row_count)
        params = full_run.params
        if row_count < len(dates):
            params = {key: _truncate_table(params[key], dates[row_count - 1]) for key in params}
        actual = (
            replace(
                full_run, params=params, prices=truncated_prices, market=market, observed=observed
            )
            .compute_decisions()
            .targets
        )
        changed = (
            np.abs(actual.weights[:row_count] - expected.weights[:row_count]).max(axis=1)
            > TOLERANCE
        )
        changed |= actual.rebalance[:row_count] != expected.rebalance[:row_count]
        return int(changed.argmax()) if changed.any() else None

    if find_first_change(len(dates)) is not None:
        raise RuleError(
            f"{name} decides differently on two runs over the same data, so it cannot be checked. "
            "Seed its randomness from self.p.seed, and set up its state in prepare()."
        )
    min_row_count = (expected.first_row or 0) + 2
    if full_run.cerebro_requirement:  # Backtrader cannot run a feed without bars
        listing_rows = full_run.prices.close.notna().to_numpy().argmax(axis=0)
        min_row_count = max(min_row_count, int(listing_rows.max()) + 1)
    row_counts = np.linspace(min_row_count, len(dates), cuts, endpoint=False, dtype=int)
    # A rule may skip the other bars, so each cut is repeated just after a rebalance.
    rebalance_counts = np.flatnonzero(expected.rebalance[: len(dates)]) + 1
    rebalance_counts = np.append(min_row_count, rebalance_counts[rebalance_counts > min_row_count])
    moved_counts = rebalance_counts[rebalance_counts.searchsorted(row_counts, "right") - 1]
    for row_count in np.union1d(row_counts, moved_counts).tolist():
        if (row := find_first_change(row_count)) is not None:
            raise RuleError(
                f"{name} looks ahead: its decision on {format_timestamp(dates[row])} changes when "
                f"the bars after {format_timestamp(dates[row_count - 1])} are removed."
            )


def _truncate_table(value: Any, last_time: pd.Timestamp) -> Any:
    """Return the rows of a dated table up to `last_time`, and any other `value` unchanged."""
    if isinstance(value, ScoreTable):
        return value.truncate_rows(last_time.to_datetime64())
    if isinstance(value, pd.DataFrame | pd.Series) and isinstance(value.index, pd.DatetimeIndex):
        return value[value.index.tz_localize(None) <= last_time]
    return value
