"""A retirement from 2000 on a 60/40 mix, with monthly withdrawals that rise by 2.5% a year."""

from btfolio.feeds import load_prices
from btfolio.research import backtest

if __name__ == "__main__":
    prices = load_prices("sp500-index", start="2000", end="2022")
    for monthly_amount in (3000, 4000):
        result = backtest(
            "crp",
            prices,
            weights={prices.assets[0]: 0.6, "bond": 0.4},
            bond_rate="tbill",
            rebalance="yearly",
            cost_bps=5,
            cash=1_000_000,
            cash_flows=f"-{monthly_amount}:monthly",
            cash_flow_growth=0.025,
        )
        print(
            f"{monthly_amount:,} a month: wealth {result.wealth:.3f}, final balance "
            f"{result.final_balance:,.0f}, money-weighted return "
            f"{result.money_weighted_return:.2%}, depleted: {result.depletion_date or 'no'}"
        )
