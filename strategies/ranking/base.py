"""The base class of the rules that rank assets, filter the best, and weight those that pass."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from ...compiled import Flags, Floats, Integers
from ...core.algorithm import Algorithm
from ...core.bars import AssetChange, Bars, Market
from ...core.history import History
from ...core.market_data import UNLISTED, MarketData
from ...core.prices import find_asset_indices
from ...errors import SettingError
from ...formats import format_truncated_list
from .selection import select_assets
from .signals import Signal

CASH = -1
"""The column that `find_asset_indices` gives to cash."""


class Ranking(NamedTuple):
    """What a `RankingRule` ranks, and how many assets it holds."""

    signal: Signal
    top: float | None = None
    """As for `select_assets`."""
    bottom: float | None = None
    min_score: float | None = None
    """A top asset whose score is not above this is replaced by the best safe asset."""
    safe_assets: Sequence[str] = ()
    risky_assets: Sequence[str] = ()
    """The assets to rank; by default, all but the bond and the other named assets."""
    reference_assets: Sequence[str] = ()
    """Assets whose scores the filter reads."""


class RankingRule(Algorithm):
    """Holds the top assets of `ranking`, which a subclass sets in `check_parameters`."""

    ranking: Ranking

    replay = 0

    def compute_min_scores(self, history: History, rows: Integers, scores: Floats) -> Floats:
        """Return the score that a top asset must exceed on each of `rows`."""
        min_score = self.ranking.min_score
        return np.full(len(rows), -np.inf if min_score is None else min_score)

    def compute_weights(
        self, history: History, rows: Integers, scores: Floats, is_held: Flags, shares: Floats
    ) -> Floats:
        """Divide `shares`, a fraction for each of `rows`, among the assets that are `is_held`.

        Args:
            scores: The scores of the ranked assets, negated for the short side, and otherwise NaN.
        """
        weights: Floats = is_held * (shares / np.maximum(is_held.sum(axis=1), 1))[:, None]
        return weights

    def find_ready_row(self, market: MarketData) -> int | None:
        named_columns = np.concatenate(self._find_named_columns(market))
        is_listed = market.status[: len(market)] & UNLISTED == 0
        has_listed = np.logical_or.accumulate(is_listed[:, named_columns[named_columns != CASH]])
        is_ready = has_listed.all(axis=1) & (is_listed & self._find_risky_assets(market)).any(
            axis=1
        )
        if not is_ready.any():
            return None
        return self.ranking.signal.find_ready_row(market, int(is_ready.argmax()))

    def describe_warm_up(self) -> str:
        ranking = self.ranking
        names = [*ranking.risky_assets, *ranking.safe_assets, *ranking.reference_assets]
        suffix = f" once there are prices for {format_truncated_list(names)}" * bool(names)
        return ranking.signal.describe_warm_up() + suffix

    def get_run_notes(self) -> list[str]:
        return self.ranking.signal.get_notes()

    def get_run_counts(self) -> dict[str, int]:
        return self.ranking.signal.get_counts()

    def copy_for_restart(self) -> Self:
        """Return a copy that shares the loaded table of scores, and continues its counts."""
        rule = copy(self)
        rule.ranking = self.ranking._replace(signal=copy(self.ranking.signal))
        return rule

    def prepare(self, market: Market) -> None:
        market_data = market.bar.history.market
        self._is_risky = self._find_risky_assets(market_data)
        self._risky_columns, self._safe_columns, self._reference_columns = self._find_named_columns(
            market_data
        )
        self.portfolio, self._is_outdated = np.zeros(market.size), True

    def resize(self, change: AssetChange) -> bool:
        held_count, self.portfolio = (
            np.count_nonzero(self.portfolio),
            change.carry(self.portfolio, 0.0),
        )
        self._is_outdated |= not 0 < held_count == np.count_nonzero(self.portfolio)
        return True

    def get_initial_weights(self, market: Market) -> Floats:
        self.learn(market.bar, np.empty((1, market.size)), np.zeros(1, np.bool_))
        return self.portfolio

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        is_solved = bars.due.copy()
        is_traded = is_solved & bars.trading
        is_solved[0] |= self._is_outdated
        portfolios = self.portfolio[None]
        if len(offsets := np.flatnonzero(is_solved)):
            solved = self._solve_rows(bars.history, bars.start + offsets, is_traded[offsets])
            portfolios = np.vstack([portfolios, solved])
        portfolios.take(is_solved.cumsum(), axis=0, out=weights, mode="clip")
        self.portfolio, self._is_outdated = portfolios[-1], False

    def _solve_rows(self, history: History, rows: Integers, is_traded: Flags) -> Floats:
        market, columns, ranking = history.market, history.columns, self.ranking
        scores = ranking.signal.compute_scores(market, rows, columns)
        is_risky = self._is_risky[columns]
        if is_traded.any():
            is_excluded = np.isnan(scores[is_traded]) & is_risky
            ranking.signal.record_exclusions(market, rows[is_traded], columns, is_excluded)
        risky_scores = np.where(is_risky, scores, np.nan)
        is_top, is_bottom = select_assets(risky_scores, ranking.top, ranking.bottom)
        is_long = is_top & (scores > self.compute_min_scores(history, rows, scores)[:, None])
        side_share = 1.0 if ranking.bottom is None else self.config.max_gross_weight / 2
        long_shares = side_share * is_long.sum(axis=1) / np.maximum(is_top.sum(axis=1), 1)
        weights = self.compute_weights(history, rows, risky_scores, is_long, long_shares)
        if ranking.bottom is not None:
            short_shares = np.full(len(rows), side_share)
            weights -= self.compute_weights(history, rows, -risky_scores, is_bottom, short_shares)
        self._add_safe_asset(columns, scores, side_share - long_shares, weights)
        return weights

    def _add_safe_asset(
        self, columns: Integers, scores: Floats, shares: Floats, weights: Floats
    ) -> None:
        """Add `shares` to the best safe asset. Cash scores 0, and an unscored asset is the last."""
        safe_columns = self._safe_columns
        if not len(safe_columns):
            return
        safe_columns = safe_columns[np.isin(safe_columns, columns) | (safe_columns == CASH)]
        if len(safe_columns):
            indices, is_cash = columns.searchsorted(safe_columns), safe_columns == CASH
            safe_scores = np.where(is_cash, 0.0, np.nan_to_num(scores[:, indices], nan=-np.inf))
            best = safe_scores.argmax(axis=1)
            weights[np.arange(len(weights)), indices[best]] += shares * ~is_cash[best]

    def _find_named_columns(self, market: MarketData) -> tuple[Integers, Integers, Integers]:
        """Return the columns of the named risky, safe and reference assets."""

        def find_columns(names: Sequence[str], kind: str) -> Integers:
            return find_asset_indices(names, market.assets if names else (), kind)

        return (
            find_columns(self.ranking.risky_assets, "risky asset"),
            find_columns(self.ranking.safe_assets, "safe asset"),
            find_columns(self.ranking.reference_assets, "asset in hurdle"),
        )

    def _find_risky_assets(self, market: MarketData) -> Flags:
        """Return a mask of the assets of `market` that are ranked."""
        risky_columns, *other_columns = self._find_named_columns(market)
        columns = np.arange(market.asset_count)
        if CASH in risky_columns:
            raise SettingError(f"{self.get_label()}: risky_assets cannot include cash.")
        if len(risky_columns):
            return np.isin(columns, risky_columns)
        is_risky: Flags = ~np.isin(columns, np.concatenate(other_columns)) & (
            columns != market.bond
        )
        if not is_risky.any():
            raise SettingError(
                f"{self.get_label()} has no asset to rank among "
                f"{format_truncated_list(market.assets)}, since safe assets and the bond are not "
                "ranked."
            )
        return is_risky
