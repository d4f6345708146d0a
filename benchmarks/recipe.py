"""The peer: CWMR as Backtrader users usually write it, with PandasData and order_target_percent.

Run as a script on a wide CSV of closes. It imports nothing from btfolio.
"""

import sys

import backtrader as bt
import numpy as np
import pandas as pd


class ConventionalCWMR(bt.Strategy):
    params = dict(phi=2.0, eps=-0.5)

    def __init__(self) -> None:
        asset_count = len(self.datas)
        self.mean, self.variances = (
            np.full(asset_count, 1 / asset_count),
            np.full(asset_count, 1 / asset_count**2),
        )

    def next(self) -> None:
        if len(self) > 1:
            self.update_distribution(
                np.array([feed.close[0] / feed.close[-1] for feed in self.datas])
            )
        value = self.broker.getvalue()
        current_weights = np.array([self.broker.getvalue([feed]) for feed in self.datas]) / value
        for i in np.argsort(self.mean - current_weights):  # sales first
            self.order_target_percent(self.datas[i], 0.99 * self.mean[i])

    def update_distribution(self, x: np.ndarray) -> None:
        mean, variances, phi = self.mean, self.variances, self.p.phi
        gross, risk = mean @ x, variances @ x**2
        centred = x - variances @ x / variances.sum()
        spread, margin = variances @ centred**2 / gross**2, self.p.eps - np.log(gross)
        if spread < 1e-30:
            return
        a, b, c = 2 * phi * risk * spread, 2 * phi * risk * margin + spread, margin - phi * risk
        step = max(0.0, (np.sqrt(b * b - 4 * a * c) - b) / (2 * a))
        updated_mean = mean - step * variances * centred / gross
        thresholds = (np.sort(updated_mean)[::-1].cumsum() - 1) / np.arange(1, len(x) + 1)
        self.mean = np.maximum(updated_mean - thresholds.max(), 0)
        variances = 1 / (1 / variances + 2 * step * phi * x**2)
        self.variances = variances / (variances.sum() * len(x) ** 2)


def run_recipe(close: pd.DataFrame) -> float:
    cerebro = bt.Cerebro()
    for name, column in close.items():
        bars = pd.DataFrame(dict.fromkeys(("open", "high", "low", "close"), column))
        cerebro.adddata(bt.feeds.PandasData(dataname=bars), name=name)
    cerebro.broker.setcash(100_000)
    cerebro.broker.set_coc(True)
    cerebro.addstrategy(ConventionalCWMR)
    cerebro.run()
    return float(cerebro.broker.getvalue() / 100_000)


if __name__ == "__main__":
    print(run_recipe(pd.read_csv(sys.argv[1], index_col=0, parse_dates=True)))
