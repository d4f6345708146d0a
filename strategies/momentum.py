"""Cross-sectional momentum."""

import numpy as np

from ..compiled import Floats, Integers
from ..core.parameters import parameter, require_integer
from ..errors import SettingError
from .base import PortfolioStrategy
from .lookback import LookbackRule

TIE_DECIMALS = 12


class MomentumRule(LookbackRule):
    class Parameters(LookbackRule.Parameters):
        skip: int = parameter(21, require_integer(at_least=0))
        top: int | None = parameter(None, require_integer(at_least=1))

    p: Parameters

    def check_parameters(self) -> None:
        if self.p.skip >= self.p.window:
            raise SettingError(
                f"momentum: skip={self.p.skip} must be less than window={self.p.window}. "
                "Give a smaller skip, such as 0."
            )

    def solve_windows(
        self, returns: Floats, ends: Integers, initial_weights: Floats, portfolios: Floats
    ) -> None:
        asset_count = portfolios.shape[1]
        top_count = min(self.p.top or -(-asset_count // 5), asset_count)
        log_prices = np.vstack([np.zeros(asset_count), np.log1p(returns).cumsum(axis=0)])
        growth = (log_prices[ends - self.p.skip] - log_prices[ends - self.p.window]).round(
            TIE_DECIMALS
        )
        winners = np.argsort(-growth, axis=1, kind="stable")[:, :top_count]
        np.put_along_axis(portfolios, winners, 1 / top_count, axis=1)


class Momentum(PortfolioStrategy):
    """Equal amounts of the `top` assets by growth from `window` bars ago to `skip` bars ago.

    By default they are the best fifth. Of assets that tie, the earlier column is taken.
    """

    name = "momentum"
    source = "Jegadeesh and Titman, Journal of Finance 1993"
    default_data = "us20"
    rule_class = MomentumRule
    p: MomentumRule.Parameters
