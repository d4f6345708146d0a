"""Keller's Hybrid Asset Allocation, as a rule of your own on monthly bars."""

import pandas as pd

from btfolio.compiled import Floats
from btfolio.research import backtest
from btfolio.strategies import Context, PortfolioStrategy


class HAA(PortfolioStrategy):
    """The best four risky assets by momentum, or the best safe one if the canary is falling."""

    params = dict(
        risky="SPY,IWM,VEA,VWO,VNQ,DBC,IEF,TLT",
        safe="BIL,IEF",
        canary="TIP",
        top=4,
        resample="monthly",
    )
    warm_up = 13

    def decide(self, prices: Floats, context: Context) -> pd.Series | None:
        risky, safe = self.p.risky.split(","), self.p.safe.split(",")
        if not {*risky, *safe, self.p.canary} <= {*context.assets}:
            return None  # an asset does not have 13 month-end prices yet
        returns = [prices[-1] / prices[-1 - months] - 1 for months in (1, 3, 6, 12)]
        momentum = pd.DataFrame(returns, columns=context.assets).mean()
        weights = pd.Series(0.0, context.assets)
        if momentum[self.p.canary] > 0:
            best = momentum[risky].nlargest(self.p.top)
            weights[best.index[best > 0]] = 1 / self.p.top
        weights[momentum[safe].idxmax()] += 1 - weights.sum()
        return weights


if __name__ == "__main__":
    # The bundled prices have no funds, so stocks take their roles here.
    risky = "AAPL,BAC,GE,HD,JPM,MSFT,PFE,XOM"
    result = backtest(
        HAA, "us20", start="2005", cost_bps=10, risky=risky, safe="KO,PG", canary="JNJ"
    )
    print(f"HAA: wealth {result.wealth:.3f}, drawdown {result.measures['max_drawdown']:.1%}")
