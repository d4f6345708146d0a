"""Cross-sectional reversion: buy last week's losers and sell its winners short, in equal value."""

import numpy as np

from btfolio.compiled import Floats
from btfolio.research import backtest
from btfolio.strategies import PortfolioStrategy


class MarketNeutralReversion(PortfolioStrategy):
    params = dict(window=5, rebalance="weekly")

    @property
    def warm_up(self) -> int:
        return self.p.window + 1

    def decide(self, prices: Floats) -> Floats:
        returns = prices[-1] / prices[-1 - self.p.window] - 1
        scores = returns.mean() - returns
        return self.run_config.max_leverage * scores / np.abs(scores).sum()


if __name__ == "__main__":
    options = dict(start="2010", cost_bps=10, allow_short=True, max_leverage=2)
    result = backtest(MarketNeutralReversion, "us20", **options)
    print(f"wealth {result.wealth:.3f}, Sharpe ratio {result.sharpe:.2f}, beta {result.beta:.2f}")
    print(f"Costs {result.costs_paid:,.0f}, of which {result.financing_costs:,.0f} for financing")
