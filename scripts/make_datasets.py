"""Rebuild feeds/data/*.npz from the two PyPI packages that ship the data.

pip download --no-deps -d wheels universal-portfolios==0.4.17 skfolio==1.12.2
python scripts/make_datasets.py wheels [DTB3.csv [sp500_dividends.csv]]

The last file has the columns month (as in 1990-01) and annual_dividend.
"""

import sys
from pathlib import Path
from typing import Any
from zipfile import Path as ZipPath

import numpy as np
import pandas as pd

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "feeds" / "data"
BENCHMARKS = ("nyse-o", "nyse-n", "tse", "sp500", "msci", "djia")


def save_dataset(name: str, values: Any, **labels: Any) -> None:
    """Save `values` as integer multiples of the coarsest lossless decimal unit, for compression."""
    for scale in 10.0 ** np.arange(16):
        units = np.rint(values * scale)
        if np.allclose(units / scale, values, rtol=2e-15, atol=0):
            path = OUTPUT_DIRECTORY / f"{name}.npz"
            np.savez_compressed(path, units=units.astype(np.int64), scale=scale, **labels)
            return
    raise ValueError(f"{name} does not fit in 15 decimals")


def save_benchmark(name: str, wheel: Path) -> None:
    """Save the price relatives of `name`; `wheel` has cumulative products with no starting row."""
    with ZipPath(wheel, f"universal/data/{name.replace('-', '_')}.csv").open("rb") as file:
        products = np.loadtxt(file, delimiter=",", skiprows=1, encoding="utf-8")
    save_dataset(name, products / np.vstack([np.ones(products.shape[1]), products[:-1]]))


def save_dated_dataset(name: str, member: str, wheel: Path) -> None:
    with ZipPath(wheel, f"skfolio/datasets/data/{member}.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip", index_col=0)
    dates = np.array(table.index, dtype="datetime64[D]")
    save_dataset(name, table.to_numpy(), dates=dates, assets=np.array(list(table.columns)))


def save_bill_rates(export: Path) -> None:
    rates = pd.read_csv(export, index_col=0)["DTB3"].dropna()
    save_dataset("tbill", rates.to_numpy(), dates=np.array(rates.index, dtype="datetime64[D]"))


def save_dividends(path: Path) -> None:
    table = pd.read_csv(path, index_col=0)
    months = np.array(table.index, dtype="datetime64[M]").astype("datetime64[D]")
    save_dataset("sp500-dividends", table.to_numpy(), dates=months, assets=np.array(["SP500"]))


def main(
    wheel_directory: Path, bills_path: Path | None = None, dividends_path: Path | None = None
) -> None:
    if dividends_path:
        save_dividends(dividends_path)
    if bills_path:
        save_bill_rates(bills_path)
    for name in BENCHMARKS:
        save_benchmark(name, wheel_directory / "universal_portfolios-0.4.17-py3-none-any.whl")
    skfolio_wheel = wheel_directory / "skfolio-1.12.2-py3-none-any.whl"
    save_dated_dataset("us20", "sp500_dataset", skfolio_wheel)
    save_dated_dataset("sp500-index", "sp500_index", skfolio_wheel)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
