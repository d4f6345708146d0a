"""The data sets that ship with btfolio. data/NOTICE gives their origin and licences."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.prices import Prices
from .tables.date_formats import TIME_DTYPE
from .tables.dates import make_nominal_days

BENCHMARK_SETS = ("nyse-o", "nyse-n", "tse", "sp500", "msci", "djia")
BUNDLED = (*BENCHMARK_SETS, "us20", "wmt", "sp500-index", "sp500-price-index")

DATA_DIRECTORY = Path(__file__).with_name("data")
_NOMINAL_NOTE = "This set has no dates or tickers: its business days and asset names are nominal."
_SAMPLE_DATA: dict[str, Any] = {
    "notes": ("Sample data from skfolio, which offers it for tests and examples only.",),
    "currency": "USD",
}


def load_bundled(name: str) -> Prices:
    """Load the bundled data set `name`, which must be in `BUNDLED`."""
    if name in BENCHMARK_SETS:
        with np.load(DATA_DIRECTORY / f"{name}.npz") as archive:
            return _compound_ratios(archive["units"] / archive["scale"], name)
    if name == "wmt":
        walmart = _read_table("us20").loc["1999-12-31":"2016-11-30", ["WMT"]]
        return Prices(
            walmart,
            source=name,
            **_SAMPLE_DATA,
            trade_from=pd.Timestamp("2009"),
            assumes_close_fill=True,
        )
    if name == "us20":
        return Prices(_read_table(name), source=name, **_SAMPLE_DATA)
    index_prices = _read_table("sp500-index")
    if name == "sp500-price-index":
        return Prices(index_prices.set_axis(["^GSPC"], axis=1), source=name, **_SAMPLE_DATA)
    return Prices(_reinvest_dividends(index_prices), source=name, **_SAMPLE_DATA)


def _read_table(name: str) -> pd.DataFrame:
    with np.load(DATA_DIRECTORY / f"{name}.npz") as archive:
        dates = pd.DatetimeIndex(archive["dates"].astype(TIME_DTYPE))
        return pd.DataFrame(archive["units"] / archive["scale"], dates, archive["assets"])


def _reinvest_dividends(index_prices: pd.DataFrame) -> pd.DataFrame:
    """Reinvest a twelfth of each month's annual dividend, divided evenly among its bars.

    The result is scaled to end at the last close of `index_prices`.
    """
    annual_dividends = _read_table("sp500-dividends").iloc[:, 0]
    months = index_prices.index.to_numpy().astype("M8[M]").astype(TIME_DTYPE)
    rows = annual_dividends.index.get_indexer(pd.DatetimeIndex(months))
    dividends = annual_dividends.to_numpy()[rows] / 12 / np.bincount(rows)[rows]
    units = (1 + index_prices.rdiv(dividends, axis=0)).cumprod()
    return index_prices * units / units.iloc[-1]


def _compound_ratios(ratios: np.ndarray, name: str) -> Prices:
    close = np.vstack([np.ones(ratios.shape[1]), ratios]).cumprod(axis=0)
    assets = [f"S{number:02}" for number in range(1, close.shape[1] + 1)]
    return Prices(
        pd.DataFrame(close, pd.DatetimeIndex(make_nominal_days(len(close))), assets),
        source=name,
        notes=(_NOMINAL_NOTE,),
        nominal_dates=True,
        nominal_prices=True,
        assumes_close_fill=True,
    )
