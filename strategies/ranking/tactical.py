"""Published rules of tactical asset allocation, which decide at each month's last close."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...compiled import Floats, Integers
from ...core.algorithm import Algorithm
from ...core.history import History
from ...core.interest import accrue_interest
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
from ...feeds.rates import resolve_risk_free_rate
from ..base import PortfolioStrategy
from ..momentum import TIE_DECIMALS
from .base import CASH, Ranking, RankingRule
from .signals import MAX_MONTHS, MeanReturn, Trend, find_past_rows

ONE_ASSET = Validator(
    "one asset's name", lambda value: NAMES.is_valid(value) and len(parse_names(value)) == 1
)
HURDLE = Validator(
    "an asset's name, or a rate a year such as 0.02",
    lambda value: (ONE_ASSET if isinstance(value, str) else number(above=-1, below=1)).is_valid(
        value
    ),
)


class GTAARule(RankingRule):
    class Parameters(Algorithm.Parameters):
        months: int = parameter(10, require_integer(at_least=2, at_most=MAX_MONTHS))
        safe_asset: str | None = parameter(None, ONE_ASSET)

    p: Parameters

    def check_parameters(self) -> None:
        safe_assets = parse_names(self.p.safe_asset)
        self.ranking = Ranking(Trend(self.p.months), min_score=0.0, safe_assets=safe_assets)


class GTAA(PortfolioStrategy):
    """An equal share for each asset above the mean of its last `months` month-end prices.

    The other assets' shares go to `safe_asset`, or to cash. It rebalances at month-end by default.
    """

    name = "gtaa"
    source = "Faber, Journal of Wealth Management 2007"
    default_data = "us20"
    params = dict(rebalance="month-end")
    rule_class = GTAARule
    p: GTAARule.Parameters


class DualMomentumRule(RankingRule):
    class Parameters(Algorithm.Parameters):
        risky_assets: str | Sequence[str] | None = parameter(None, NAMES)
        safe_asset: str | None = parameter(None, ONE_ASSET)
        months: int = parameter(12, require_integer(at_least=1, at_most=MAX_MONTHS))
        hurdle: str | float | None = parameter(None, HURDLE)
        tested: Literal["best", "first"] = parameter("best", require_choice("best", "first"))

    p: Parameters

    def check_parameters(self) -> None:
        p = self.p
        if p.tested == "first" and p.risky_assets is None:
            raise SettingError(f"{self.get_label()}: tested='first' requires risky_assets.")
        self.ranking = Ranking(
            MeanReturn([p.months]),
            top=1,
            safe_assets=parse_names(p.safe_asset),
            risky_assets=parse_names(p.risky_assets),
            reference_assets=[p.hurdle] if isinstance(p.hurdle, str) else [],
        )

    def compute_min_scores(self, history: History, rows: Integers, scores: Floats) -> Floats:
        market, signal = history.market, self.ranking.signal
        if CASH in self._reference_columns:
            hurdles = np.zeros(len(rows))
        elif isinstance(self.p.hurdle, str):
            hurdles = signal.compute_scores(market, rows, self._reference_columns)[:, 0]
        else:
            # A row without that much history has no scores, so its hurdle is not used.
            past_rows = np.maximum(find_past_rows(market, rows, [self.p.months]), 0)
            times = market.times[np.vstack([past_rows, rows])]
            rate = resolve_risk_free_rate(self.p.hurdle, (), times, market.calendar)
            past_values, values = accrue_interest(rate, times, market.calendar)
            hurdles = (values / past_values - 1).round(TIE_DECIMALS)
        if self.p.tested == "best":
            return hurdles
        first_scores = signal.compute_scores(market, rows, self._risky_columns[:1])[:, 0]
        return np.where(first_scores > hurdles, -np.inf, np.inf)


class DualMomentum(PortfolioStrategy):
    """The best of `risky_assets` over `months` if it beat Treasury bills, else `safe_asset`.

    By default every other asset is risky, the safe asset is cash, and it rebalances at month-end.

    Args:
        hurdle: An asset, or a rate a year, to beat instead of bills. It is 0 on nominal dates.
        tested: Which asset must beat the hurdle: the best, or the first of `risky_assets`.
    """

    name = "dual-momentum"
    source = "Antonacci, Dual Momentum Investing 2014"
    default_data = "us20"
    params = dict(rebalance="month-end")
    rule_class = DualMomentumRule
    p: DualMomentumRule.Parameters
