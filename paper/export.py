"""Export of an account's records as CSV files."""

from pathlib import Path

import pandas as pd

from ..files import atomic_writes, check_writable
from ..reports.csv_files import write_csv
from .account import AccountPath, open_read_only
from .implementation_shortfall import compute_wealth
from .records import EquityRecord, Event, Order
from .status import list_account_inputs


def export_account(path: AccountPath, folder: AccountPath) -> list[Path]:
    """Write the records of an account as CSV files.

    Args:
        path: The account file.
        folder: The output directory.

    Returns:
        The paths of the equity, positions, holdings, orders and events files.

    Raises:
        AccountError: The account does not exist or cannot be read.
    """
    with open_read_only(path) as account:
        account.check_intact()
        state, records = account.require_state(), account.read_equity_records()
        orders, events = account.read_orders(), account.read_events()
    equity, positions = _tabulate_records(records)
    share_rows = [
        (name, holding.shares) for name, holding in state.holdings.items() if holding.shares
    ]
    tables = {
        "equity": equity.assign(wealth=compute_wealth(records)).reset_index(),
        "positions": positions.reset_index(allow_duplicates=True),
        "holdings": pd.DataFrame([*share_rows, ("cash", state.cash)], columns=["asset", "shares"]),
        "orders": pd.DataFrame(orders, columns=Order._fields).drop(columns="request"),
        "events": pd.DataFrame(events, columns=Event._fields),
    }
    files, inputs = [Path(folder) / f"{name}.csv" for name in tables], list_account_inputs(path)
    for file in files:
        check_writable(file, inputs=inputs)
    with atomic_writes():
        for file, table in zip(files, tables.values(), strict=True):
            write_csv(table, file, index=False)
    return files


def read_balances(path: AccountPath) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables by date: equity, cash and deposits, and the value of each position."""
    with open_read_only(path) as account:
        return _tabulate_records(account.read_equity_records())


def _tabulate_records(records: list[EquityRecord]) -> tuple[pd.DataFrame, pd.DataFrame]:
    dates = pd.Index([record.date for record in records], name="date")
    equity = pd.DataFrame(
        [record[1:4] for record in records], dates, list(EquityRecord._fields[1:4])
    )
    positions = pd.DataFrame([record.get_position_values() for record in records], dates)
    return equity, positions.fillna(0.0)
