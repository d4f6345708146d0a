"""Monthly CWMR that sells a position which closes 8% below its cost, until the next rebalance."""

from btfolio.research import backtest
from btfolio.strategies import CWMR


class StopLoss(CWMR):
    params = dict(loss=0.08, rebalance="monthly")

    def next(self) -> None:
        for feed in self.datas:
            position = self.getposition(feed)
            if position and feed.close[0] < position.price * (1 - self.p.loss):
                self.close(feed)


if __name__ == "__main__":
    for strategy in (StopLoss, CWMR):
        result = backtest(strategy, "us20", start="2018", cost_bps=10, rebalance="monthly")
        print(f"{result.label}: wealth {result.wealth:.3f}, drawdown {result.max_drawdown:.1%}")
