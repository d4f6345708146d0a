"""A skfolio estimator as a strategy, fitted only when it can trade. Needs `pip install skfolio`."""

import numpy as np
from skfolio.optimization import MeanRisk

from btfolio.research import backtest
from btfolio.strategies import Context, PortfolioStrategy


class MinimumVariance(PortfolioStrategy):
    """The minimum-variance portfolio over a year of returns. Any other estimator works too."""

    warm_up = 253

    def decide(self, prices: np.ndarray, context: Context) -> np.ndarray | None:
        if not context.due:
            return None
        recent = prices[-self.warm_up :]
        return MeanRisk().fit(recent[1:] / recent[:-1] - 1).weights_


if __name__ == "__main__":
    result = backtest(MinimumVariance, "us20", start="2018", rebalance="monthly", cost_bps=10)
    summary = result.summary()
    print(f"from {summary['start']}: wealth {result.wealth:.4f}, Sharpe ratio {result.sharpe:.2f}")
    print(f"market {summary['market_wealth']:.4f}")
