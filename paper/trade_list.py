"""The trade list that rebalances given holdings, without an account file."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack, cast

import numpy as np
import pandas as pd

from ..feeds.sources import PriceSource
from ..research.inputs import load_prices_from_options
from ..research.run import Run
from ..research.signatures import allow_user_parameters
from ..strategies import PortfolioStrategy, find_strategy
from .broker import HoldingsSource, LocalBroker
from .clock import get_current_time, set_exchange_calendar
from .run_step import step_run
from .scheduled_orders import add_due_flow, apply_schedule
lazy from ..research.keywords import RunKeywords

MAX_BAR_AGE_DAYS = 4


class TradeDict(TypedDict):
    """One row of `TradeList.orders`."""

    asset: str
    shares: float
    price: float
    value: float
    fee: float
    weight: float
    target: float


class TradeListDict(TypedDict):
    date: str
    equity: float
    cash_after: float
    orders: list[TradeDict]
    notes: list[str]


@dataclass(frozen=True)
class TradeList:
    date: str
    """The date of the decision bar."""
    equity: float
    cash_after: float
    orders: pd.DataFrame
    """One row per order, sales first.

    The columns are `asset`, signed `shares` and `value` at the last `price`, the expected `fee`,
    and the asset's current `weight` and `target`.
    """
    notes: list[str]
    inputs: tuple[Path, ...]

    def to_dict(self) -> TradeListDict:
        """Return the JSON-serializable dict that `orders --json` prints."""
        return {
            "date": self.date,
            "equity": self.equity,
            "cash_after": self.cash_after,
            "orders": cast(list[TradeDict], self.orders.to_dict("records")),
            "notes": self.notes,
        }


@allow_user_parameters
def orders_for(
    strategy: str | type[PortfolioStrategy],
    prices: PriceSource,
    holdings: HoldingsSource,
    *,
    allow_missing: bool = False,
    calendar: str | None = None,
    rebalance_now: bool = False,
    **settings: Unpack[RunKeywords],
) -> TradeList:
    """Return the orders that the strategy would place on the newest bar, given `holdings`.

    Args:
        strategy: A class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Anything that `load_prices` reads.
        holdings: A file of `asset,shares` with a `cash` row, a dict of the same, or a broker's
            export of positions.
        allow_missing, calendar: As for `LocalBroker`.
        rebalance_now: Trade as a strategy that starts today would, whatever its schedule.
        settings: As for `backtest`: the strategy's parameters, its limits and the costs. `adjusted`
            is as for `LocalBroker`, and `cash` is that of holdings without a row for it.

    Returns:
        A trade list with `date`, `equity`, `cash_after`, the `orders` table and `notes`.

    Raises:
        SettingError: `settings` includes an invalid value.
        AccountError: The newest bar is unfinished, lacks a price, or has a suspected split.
    """
    options: dict[str, Any] = dict(settings)
    table = load_prices_from_options(prices, [find_strategy(strategy)], options, holdings)
    initial_holdings, adjusted = options.pop("holdings"), settings.get("adjusted", False)
    run = run_with_flows = Run.from_options(strategy, table, **options)
    if has_flows := run.terms.cash_flows is not None:  # the holdings include the earlier flows
        run = run.without_cash_flows()
    with TemporaryDirectory() as temporary_directory:
        broker = LocalBroker(
            Path(temporary_directory) / "account",
            holdings=initial_holdings,
            calendar=calendar,
            dry_run=True,
            allow_missing=allow_missing,
            adjusted=adjusted,
        )
        step, state = step_run(run, broker, run.fill, run.observed)
    if has_flows:
        add_due_flow(run_with_flows, state, step)
    if not rebalance_now:
        set_exchange_calendar(run.market, calendar)
        apply_schedule(run, state, step)
    gross_value = sum(abs(holding.shares) * holding.price for holding in state.holdings.values())
    if state.equity < run.config.maintenance_margin * gross_value:
        step.notes.append(
            f"The holdings are in a margin call: equity is {state.equity / gross_value:.1%} of "
            "their gross value. The orders reduce them regardless of the schedule."
        )
    market, row = run.market, len(run.market) - 1
    assets = np.array([market.assets.index(order.asset) for order in step.orders], np.int64)
    quantities, rows = np.array([order.shares for order in step.orders]), np.full(len(assets), row)
    closes, ratios = market.last_closes[row, assets], run.prices.share_ratios[row, assets]
    fees = run.build_ledger().frictions.compute_fees(rows, rows, assets, quantities, closes)
    ordered_holdings = [state.holdings[order.asset] for order in step.orders]
    orders = pd.DataFrame(
        {
            "asset": [order.asset for order in step.orders],
            "shares": (quantities * ratios).round(9),
            "price": closes / ratios,
            "value": quantities * closes,
            "fee": fees,
            "weight": [
                holding.shares * holding.price / state.equity for holding in ordered_holdings
            ],
            "target": [holding.target for holding in ordered_holdings],
        }
    )[assets != (-1 if market.bond is None else market.bond)].reset_index(drop=True)
    cash = state.cash - state.withdrawal - float(orders["value"].sum() + orders["fee"].sum())
    return TradeList(
        step.date,
        state.equity,
        cash if run.config.uses_margin else max(cash, 0.0),
        orders,
        [*initial_holdings.notes, *_collect_notes(run), *step.notes],
        run_with_flows.inputs,
    )


def _collect_notes(run: Run) -> list[str]:
    age_days = (get_current_time().date() - run.prices.dates[-1].date()).days
    notes = list(run.prices.notes)
    if age_days > MAX_BAR_AGE_DAYS:
        notes.append(f"The newest bar is {age_days:,} days old, so these are not today's orders.")
    if run.market.bond is not None:
        notes.append("The bond's share stays in cash.")
    return notes
