"""Compounding of returns or price ratios (each close over the previous close) into prices."""

import numpy as np
import pandas as pd

from ...core.prices import TOTAL_LOSS
from ...errors import DataError
from .load_options import RETURNS_OPTION

_MAX_MEDIAN_RETURN = 0.25


def convert_returns_to_ratios(
    returns: pd.DataFrame, unit: bool | str, has_percent_signs: bool, source: str
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Convert `returns` to price ratios, and return them with a note on the unit.

    Args:
        unit: "percent", "fraction", or True to infer the unit from the values.
        has_percent_signs: Whether the cells had percent signs and were already parsed as fractions.
    """
    unit = "fraction" if has_percent_signs else unit
    values = returns.to_numpy()
    valid_values = values[~np.isnan(values)]
    is_positive = valid_values.min() > 0 and len(valid_values) > 5
    if is_positive and np.median(valid_values) > 0.5 + 2 * (unit == "percent"):
        raise DataError(
            f"{source}: every number is above 0, typically {np.median(valid_values):g}, which is "
            "unlike returns. Leave out --returns for prices, or give --ratios for price ratios."
        )
    median_return = np.median(abs(valid_values[valid_values != 0])) if valid_values.any() else 0.0
    if unit is True:
        invalid_count = np.count_nonzero(valid_values < -1)
        unit = "percent" if invalid_count and median_return > 0.1 else "fraction"
        max_median = 0.1 if len(valid_values) > 60 else _MAX_MEDIAN_RETURN
        if unit == "fraction" and median_return > max_median:
            raise DataError(
                f"{source}: the returns are typically {median_return:g}, which could be per cent "
                "or a fraction. Say which, with --returns percent or --returns fraction (in "
                "Python, returns='percent')."
            )
    ratios = 1 + values / (100 if unit == "percent" else 1)
    for row, asset in np.argwhere(ratios < 0)[:1]:
        raise DataError(
            f"{source}: {returns.columns[asset]} has a return of {ratios[row, asset] - 1:.0%} on "
            f"{returns.index[row]:%Y-%m-%d}. Correct it or, if the numbers are per cent, give "
            "--returns percent (returns='percent')."
        )
    ratios[ratios == 0] = TOTAL_LOSS
    unit_text = "per cent" if unit == "percent" or has_percent_signs else "fractions"
    note = f"Prices are compounded from returns, read as {unit_text}, and start at 1."
    return pd.DataFrame(ratios, returns.index, returns.columns), (note,)


def check_ratios(ratios: pd.DataFrame, source: str) -> None:
    medians = ratios.median()
    for asset in medians.index[(medians < 0.5) | (medians > 2)][:1]:
        raise DataError(
            f"{source}: {asset} is typically {medians[asset]:g}, but price ratios are near 1. "
            f"If these are prices, leave out --ratios (ratios=True); for returns, give "
            f"{RETURNS_OPTION}."
        )


def compound_ratios(ratios: pd.DataFrame, earlier_times: np.ndarray) -> pd.DataFrame:
    """Compound `ratios` into prices that are 1 on the bar before each asset's first ratio.

    One row is prepended, at the latest of `earlier_times` or, if that is empty, an inferred time.
    """
    values = np.vstack([np.full(ratios.shape[1], np.nan), ratios.to_numpy()])
    values[np.isnan(values).argmin(axis=0) - 1, np.arange(values.shape[1])] = 1.0
    dates = pd.DatetimeIndex(ratios.index)
    first_time = (
        pd.Timestamp(earlier_times.max()) if earlier_times.size else _infer_previous_bar_time(dates)
    )
    with np.errstate(over="ignore"):
        prices = pd.DataFrame(values, dates.insert(0, first_time), ratios.columns).cumprod()
    for asset in prices.columns[((prices == 0) | (prices == np.inf)).any()][:1]:
        raise DataError(f"{asset} compounds beyond the floating-point range. Check its unit.")
    return prices


def _infer_previous_bar_time(dates: pd.DatetimeIndex) -> pd.Timestamp:
    step = pd.Series(dates[1:] - dates[:-1]).median() if len(dates) > 1 else pd.Timedelta(days=1)
    if step < pd.Timedelta(days=1):
        return dates[0] - step
    if step.days < 4 and (dates.day_of_week < 5).all():
        return dates[0] - pd.offsets.BDay()
    if step.days < 28:
        return dates[0] - pd.Timedelta(days=step.days)
    previous_time = dates[0] - pd.DateOffset(months=round(step.days / 30.44))
    return previous_time + pd.offsets.MonthEnd(0) if dates[0].is_month_end else previous_time
