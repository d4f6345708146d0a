"""Restatement of a local account's latest bars after an asset's prices were revised.

Each fill keeps its value and fee and takes the revised price, so decisions and cash are unchanged.
"""

import json
from collections import defaultdict

import numpy as np

from ..core.market_data import MarketData
from ..core.prices import format_timestamp
from .account import AccountStore
from .records import EquityRecord, Order, State, Step
from .revisions import Revision, find_row, find_row_index


def restate_records(
    revised: dict[int, Revision],
    market: MarketData,
    fill: str,
    account: AccountStore,
    state: State,
    step: Step,
) -> list[EquityRecord]:
    """Apply the `revised` prices, by asset index, to `state`. Return the restated records."""
    since = format_timestamp(market.times[min(revision.rows[0] for revision in revised.values())])
    records = {
        find_row_index(market, record.date): record for record in account.read_equity_records(since)
    }
    fills: defaultdict[str, list[Order]] = defaultdict(list)
    for order in account.read_orders(since):
        if order.filled:
            fills[order.asset].append(order)
    for asset, revision in revised.items():
        name, ratios = market.assets[asset], revision.ratios
        gains = _restate_asset(asset, revision, market, fill, state, records, fills[name])
        if max(map(abs, gains), default=0.0) >= 0.005:
            changed_mask = np.abs(ratios[1:] / ratios[:-1] - 1) > revision.rounding
            day = format_timestamp(market.times[revision.rows[1:][changed_mask.argmax()]])
            text = f"The return of {name} on {day} was revised, so the account is restated"
            account.record_event(
                step, "restated", f"{text} ({gains[-1]:+z,.2f} today).", name, gains[-1]
            )
    return list(records.values())


def _restate_asset(
    asset: int,
    revision: Revision,
    market: MarketData,
    fill: str,
    state: State,
    records: dict[int, EquityRecord],
    orders: list[Order],
) -> list[float]:
    """Update `state` and `records`, by row, for `asset`. Return each bar's change in equity."""
    name, rows, ratios = market.assets[asset], revision.rows, revision.ratios
    holding, fill_prices = (
        state.holdings[name],
        market.opens if fill == "open" else market.last_closes,
    )
    # Start from a close with the same revision ratio as the next, so not itself corrected.
    consistent_indices = np.flatnonzero(np.abs(ratios[:-1] / ratios[1:] - 1) <= revision.rounding)
    consistent_row = rows[consistent_indices[0] if len(consistent_indices) else 0]
    first_row = min(row for row in records if row >= consistent_row)
    orders_by_row = {find_row_index(market, order.date) + 1: order for order in orders}
    shares, refund, old_value, gains = 0.0, 0.0, 0.0, []
    for row in range(first_row, find_row_index(market, state.newest) + 1):
        close, record = market.last_closes[row, asset], records.get(row)
        if record is not None:  # a bar that was added to the history later has no record
            old_value = record.get_position_values().get(name, 0.0)
        if row == first_row:
            shares = old_value / close
        elif order := orders_by_row.get(row):
            fill_row = find_row(market, order.fill_date or order.date) or row - 1
            price = float(fill_prices[fill_row, asset])
            shares += order.filled * (order.price or 0.0) / price
            is_oversold = shares < 1e-9 * abs(order.filled)
            if not old_value if state.settings.get("allow_short") else is_oversold:
                refund, shares = refund + shares * price, 0.0
        if record is not None:
            gains.append(shares * close + refund - old_value)
            records[row] = _amend_record(record, name, shares * close, gains[-1], refund)
    holding.shares, state.cash = float(shares), float(state.cash + refund)
    state.cash_moved |= state.cash < 0 and not state.uses_margin
    return gains


def _amend_record(
    record: EquityRecord, name: str, market_value: float, gain: float, refund: float
) -> EquityRecord:
    positions = {
        key: value
        for key, value in (record.get_position_values() | {name: market_value}).items()
        if value
    }
    return record._replace(
        equity=record.equity + gain,
        cash=record.cash + refund,
        positions=json.dumps(positions),
    )
