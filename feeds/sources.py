"""The types of the loaders' arguments."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict

import pandas as pd

from ..core.interest import Rate
from ..core.membership import Membership
from ..core.prices import DateLike, Prices

type PathLike = str | os.PathLike[str]
type PandasTable = pd.DataFrame | pd.Series[float]

type PriceSource = Prices | PathLike | Sequence[PathLike] | PandasTable | Mapping[str, PandasTable]
"""A bundled data set's name, files or directories, pandas data, a dict by asset, or `Prices`."""
type RateSource = Rate | PathLike | PandasTable
"""An annual rate as a fraction, "tbill", or a file or pandas data of rates by date."""
type FxSource = PathLike | PandasTable
"""A file or pandas data of exchange rates by date, with series named as in EURUSD."""
type MembersSource = Membership | PathLike | pd.DataFrame
"""A file or DataFrame of `ticker,start_date,end_date`, or of the members on each date."""

type Columns = Mapping[str, str | int | None]
"""The header or zero-based index of each role's column. None means that there is no such column."""
type Filters = Mapping[str, str | int | Sequence[str | int]]
"""The value, or the values, that a row must have in each of these columns to be read."""
type DateOrder = Literal["dmy", "mdy", "ymd"]
type ReturnUnit = Literal["fraction", "percent"]
type RateUnit = Literal["fraction", "percent"]
type RatePeriod = Literal["year", "quarter", "month", "week", "day"]
type Splits = (
    Iterable[str | tuple[str, DateLike, float | str]]
    | Mapping[str, Mapping[str, float | str] | pd.Series[float] | tuple[DateLike, float | str]]
)
"""Texts such as "KO:2012-08-13:2", `(asset, date, ratio)` triples, or `{asset: {date: ratio}}`."""


class TableKeywords(TypedDict, total=False):
    """The keywords that the loader of every kind of file takes."""

    columns: Columns | None
    filters: Filters | None
    encoding: str | None
    date_order: DateOrder | None
    date_format: str | None


class ReadingKeywords(TableKeywords, total=False):
    """The keywords of `load_prices` that specify how a source is read."""

    currency: str | None
    fx_rates: FxSource | None
    asset_currencies: Mapping[str, str] | str | None
    ratios: bool
    returns: bool | ReturnUnit
    splits: Splits | None
    adjusted: bool


class LoadKeywords(ReadingKeywords, total=False):
    """Every keyword of `load_prices`."""

    start: DateLike | None
    end: DateLike | None


class FileKeywords(ReadingKeywords, total=False):
    """The keywords of a run that specify how its files are read."""

    rate_unit: RateUnit | None
    rate_period: RatePeriod | None
    rate_column: str | int | None
