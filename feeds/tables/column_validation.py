"""Value-based validation of columns with unrecognized headers, which could be misinterpreted."""

import numpy as np
import pandas as pd

from ...core.price_checks import resembles_ohlc
from ...errors import DataError
from ..adjustment.evidence import compute_on_tick_fraction
from .headers import format_columns_option
from .layout import MAX_FIELDS, Layout, make_no_close_error
from .number_parsing import parse_numbers
from .table import Table

_MIN_BARS = 10


def check_only_closes(table: Table, columns: dict[str, np.ndarray]) -> None:
    """Raise `DataError` if the columns of a wide table are the fields of a single asset."""
    if not 1 < len(columns) <= MAX_FIELDS:
        return
    if resembles_ohlc(list(columns.values())):
        raise DataError(
            "the columns look like one asset's open, high, low and close, but "
            f"{make_no_close_error(table)}"
        )
    positive = {name: column[(column > 0) & (column < np.inf)] for name, column in columns.items()}
    moves = {
        name: np.diff(np.log(column))
        for name, column in positive.items()
        if len(column) >= _MIN_BARS
    }
    median_moves = {name: float(np.median(abs(steps))) for name, steps in moves.items()}
    for name, column_moves in moves.items():
        values = positive[name]
        other_medians = [size for other, size in median_moves.items() if other != name and size]
        if not other_medians or np.median(values) < 1000:
            continue
        is_code = not column_moves.any() and values[0] % 1 == 0 and values[0] % 100 != 0
        is_erratic = (
            median_moves[name] > max(0.03, 4 * min(other_medians))
            and column_moves[1:] @ column_moves[:-1] < -0.2 * column_moves @ column_moves
        )
        if is_code or (is_erratic and len(np.unique(values)) > len(values) / 2):
            raise DataError(
                f"{name} looks like {'a code' if is_code else 'volumes'} and not like prices, but "
                f"{make_no_close_error(table)}"
            )


def check_no_other_close(table: Table, layout: Layout) -> None:
    """Raise `DataError` if an unrecognized column tracks the close except for occasional steps."""
    (fields,) = layout.groups.values()
    rows: slice | np.ndarray = slice(None)
    if layout.asset_index is not None:
        rows = np.argsort(pd.factorize(table.columns[layout.asset_index])[0], kind="stable")
    close = abs(parse_numbers(table.columns[fields["close"]], table.decimal)[0][rows])
    for index in layout.unknown_indices:
        try:
            candidate = parse_numbers(table.columns[index], table.decimal)[0][rows]
        except DataError:
            continue
        is_valid = (close > 0) & (candidate > 0) & np.isfinite(close * candidate)
        if is_valid.sum() < _MIN_BARS:
            continue
        log_ratio = np.log(candidate[is_valid] / close[is_valid])
        moves = abs(np.diff(np.log(close[is_valid])))
        steps = abs(np.diff(log_ratio))
        rounding = 0.011 / np.minimum(candidate[is_valid], close[is_valid])[1:]
        tracks_close = np.quantile(steps, 0.75) < 0.1 * np.quantile(moves, 0.75)
        is_near_close = abs(log_ratio).min() < 0.25
        has_steps = (steps > np.maximum(rounding, 1e-3)).any()
        # Whole cents beside a close that has none are the unadjusted prices.
        is_raw = compute_on_tick_fraction(candidate) > 0.5 + compute_on_tick_fraction(close)
        if tracks_close and is_near_close and has_steps and not is_raw:
            header = table.headers[index] or index
            # An adjustment lowers the earlier prices, so the lower column is the likelier one.
            names = (header, None) if np.median(log_ratio) <= 0 else (None, header)
            options = [format_columns_option(adj_close=name) for name in names]
            raise DataError(
                f"the column {header!r} follows the closes but steps away from them, so one of the "
                f"two is adjusted. Give {options[0]}, or else {options[1]}."
            )
