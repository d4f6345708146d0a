"""Any score, a selection, a filter and any weighting, in one strategy."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from ...compiled import Flags, Floats, Integers
from ...core.algorithm import Algorithm
from ...core.history import History
from ...core.parameters import (
    NAMES,
    Validator,
    number,
    parameter,
    parse_names,
    require_choice,
    require_integer,
)
from ...errors import SettingError
from ...feeds.scores import ScoresSource, load_scores
from ..base import PortfolioStrategy
from ..risk_weights import RiskWeighting, compute_risk_weights
from ..simplex import get_solver_limits
from .base import Ranking, RankingRule
from .signals import MAX_MONTHS, MeanReturn, Signal
from .table_signal import TableSignal

DEFAULT_LOOKBACK, DEFAULT_WINDOW = 12, 252
RISK_WEIGHTINGS: tuple[str, ...] = get_args(RiskWeighting.__value__)


def _are_lookbacks(value: Any) -> bool:
    counts = parse_names(value)
    return bool(counts) and all(text.isdecimal() and 0 < int(text) <= MAX_MONTHS for text in counts)


LOOKBACKS = Validator(f"months from 1 to {MAX_MONTHS}, such as 12 or 1,3,6,12", _are_lookbacks)
SIZE = Validator(
    "a number of assets, or a fraction below 1",
    lambda value: number(above=0).is_valid(value) and (value < 1 or value == int(value)),
)


class RankRule(RankingRule):
    class Parameters(Algorithm.Parameters):
        scores: ScoresSource | None = parameter(None)
        max_age: float | None = parameter(None, number(at_least=0))
        lookbacks: int | str | Sequence[int] | None = parameter(None, LOOKBACKS)
        skip: int = parameter(0, require_integer(at_least=0))
        top: float = parameter(0.2, SIZE)
        bottom: float | None = parameter(None, SIZE)
        min_score: float | None = parameter(None, number())
        safe_assets: str | Sequence[str] | None = parameter(None, NAMES)
        weighting: Literal["equal", "score"] | RiskWeighting = parameter(
            "equal", require_choice("equal", "score", *RISK_WEIGHTINGS)
        )
        window: int | None = parameter(None, require_integer(at_least=2, at_most=100_000))

    p: Parameters

    def check_parameters(self) -> None:
        p, has_table = self.p, self.p.scores is not None
        conflicts = {
            "lookbacks and skip are for momentum, which scores replaces": has_table
            and (p.lookbacks is not None or p.skip),
            f"resample={self.config.resample!r} would move the dates of scores to those of its "
            "bars, so give a rebalance such as month-end instead": has_table
            and self.config.resample,
            "max_age is for a table of scores, and none is given": p.max_age is not None
            and not has_table,
            f"window is for the weightings by risk, not for weighting={p.weighting!r}": p.window
            and p.weighting not in RISK_WEIGHTINGS,
            "safe_assets replace the assets that fail min_score, so give that too, such as 0": (
                p.safe_assets is not None
                and p.min_score is None
                and p.weighting != "score"
                and not has_table
            ),
            "bottom is held short, so give --allow-short (allow_short=True)": p.bottom
            and not self.config.allow_short,
        }
        for text in (text for text, applies in conflicts.items() if applies):
            raise SettingError(f"{self.get_label()}: {text}.")
        min_score = p.min_score
        if p.weighting == "score" and p.bottom is None:
            min_score = max(min_score or 0.0, 0.0)
        self.ranking = Ranking(
            self._build_signal(), p.top, p.bottom, min_score, parse_names(p.safe_assets)
        )

    @property
    def reads_table(self) -> bool:
        return self.p.scores is not None

    @property
    def warm_up(self) -> int:
        return (self.p.window or DEFAULT_WINDOW) + 1 if self.p.weighting in RISK_WEIGHTINGS else 0

    def compute_weights(
        self, history: History, rows: Integers, scores: Floats, is_held: Flags, shares: Floats
    ) -> Floats:
        weights = super().compute_weights(history, rows, scores, is_held, shares)
        if self.p.weighting == "score":
            for index in np.flatnonzero(shares * is_held.any(axis=1)).tolist():
                origin = 0.0 if self.p.bottom is None else np.nanmedian(scores[index])
                distances = np.where(is_held[index], np.maximum(scores[index] - origin, 0.0), 0.0)
                if distances.any():
                    weights[index] = shares[index] * distances / distances.sum()
        elif self.p.weighting != "equal" and is_held.any():
            self._weight_by_risk(self.p.weighting, history, rows, shares, weights)
        return weights

    def _weight_by_risk(
        self,
        weighting: RiskWeighting,
        history: History,
        rows: Integers,
        shares: Floats,
        weights: Floats,
    ) -> None:
        """Redistribute each row of `weights`, which sums to that of `shares`, among its assets."""
        columns, window = np.flatnonzero(weights.any(axis=0)), self.warm_up - 1
        start, stop, history = rows[0] - window, rows[-1] + 1, history.select(columns)
        closes, missing = (
            history.get_window("close", start, stop),
            history.find_missing(start, stop),
        )
        returns = closes[1:] / closes[:-1] - 1
        for offset, share, portfolio in zip(rows - rows[0], shares.tolist(), weights, strict=True):
            if len(held_indices := portfolio[columns].nonzero()[0]) > 1:
                portfolio[columns[held_indices]] = share * compute_risk_weights(
                    weighting,
                    returns[offset : offset + window].take(held_indices, axis=1),
                    missing[offset : offset + window + 1].take(held_indices, axis=1),
                    limits=get_solver_limits(self.config, history, held_indices, budget=share),
                )

    def _build_signal(self) -> Signal:
        if self.p.scores is not None:
            return TableSignal(load_scores(self.p.scores), self.p.max_age)
        lookbacks = list(map(int, parse_names(self.p.lookbacks or DEFAULT_LOOKBACK)))
        if self.p.skip >= min(lookbacks):
            raise SettingError(
                f"{self.get_label()}: skip={self.p.skip} must be less than each of "
                f"lookbacks={lookbacks}."
            )
        return MeanReturn(lookbacks, self.p.skip)


class Rank(PortfolioStrategy):
    """Holds the `top` assets by a table of `scores` or by momentum, with any `weighting`.

    Args:
        scores: A file or DataFrame by date and asset. Each row is known at its date's close.
        max_age: The days for which an asset's latest score is used. By default only the latest row
            is used, until the next one is overdue.
        lookbacks: Without `scores`, the months over which returns are averaged; 12 by default.
        skip: The latest months to leave out of those returns.
        top, bottom: A count, or a fraction below 1. The bottom assets are held short, and each side
            then gets half of `max_leverage`.
        min_score: A top asset's share goes to the best of `safe_assets`, or to cash, unless its
            score is above this.
        weighting: equal, score, inverse-volatility, min-variance, risk-parity or hrp.
        window: The returns from which risk is estimated; 252 by default.
    """

    name = "rank"
    source = "Cross-sectional ranking, as in factor portfolios"
    default_data = "us20"
    rule_class = RankRule
    p: RankRule.Parameters
