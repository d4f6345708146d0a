"""Risk parity, scaled to a volatility of 20% with up to twice the account invested."""

from btfolio.research import compare

if __name__ == "__main__":
    strategies = {
        "levered": ("risk-parity", dict(target_volatility=0.2, max_leverage=2)),
        "unlevered": "risk-parity",
    }
    table = compare(strategies, "us20", start="2005", rebalance="monthly", cost_bps=10)
    for row in table.itertuples():
        print(
            f"{row.label}: wealth {row.wealth:.3f}, Sharpe ratio {row.sharpe:.2f}, "
            f"drawdown {row.max_drawdown:.1%}"
        )
