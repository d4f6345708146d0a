"""A strategy in plain NumPy. Run this file, or: btfolio --strategy own_rule.py:Momentum."""

import numpy as np

from btfolio.research import backtest, check_look_ahead
from btfolio.strategies import PortfolioStrategy


class Momentum(PortfolioStrategy):
    """Holds the `top` assets that rose most over `window` bars."""

    params = dict(window=120, top=3)

    @property
    def warm_up(self) -> int:
        return self.p.window + 1

    def decide(self, prices: np.ndarray) -> np.ndarray:
        gains = prices[-1] / prices[-1 - self.p.window]
        selected = gains >= np.sort(gains)[-self.p.top :].min()
        return selected / selected.sum()


if __name__ == "__main__":
    options = dict(start="2015", rebalance="monthly", cost_bps=10)
    check_look_ahead(Momentum, "us20", **options)
    summary = backtest(Momentum, "us20", **options).summary()
    print(f"wealth {summary['wealth']:.4f}")
    print(f"market {summary['market_wealth']:.4f}")
