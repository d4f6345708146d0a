"""The CPU time of load_prices, as a multiple of bare pandas.read_csv on the same files.

python benchmarks/loading.py [ASSETS [YEARS]]
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from timeit import timeit

import numpy as np
import pandas as pd

from btfolio.feeds import load_prices
from btfolio.feeds.tables import date_formats

ROUND_COUNT = 7


def generate_closes(assets: int, years: int) -> pd.DataFrame:
    """Generate random walks, of which one in five lists late and one in five delists."""
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2004-01-02", periods=252 * years, name="Date")
    closes = 100 * np.exp(rng.normal(0.0003, 0.015, (len(days), assets)).cumsum(axis=0))
    for asset in range(0, assets - 1, 5):
        closes[: rng.integers(len(days) // 2), asset] = np.nan
        closes[-rng.integers(1, len(days) // 2) :, asset + 1] = np.nan
    return pd.DataFrame(closes.round(4), days, [f"T{number:03}" for number in range(assets)])


def write_layouts(closes: pd.DataFrame, directory: Path) -> Iterator[tuple[str, Path]]:
    closes.to_csv(directory / "wide.csv")
    yield "one wide file", directory / "wide.csv"

    long_table = closes.melt(var_name="Ticker", value_name="Close", ignore_index=False).dropna()
    long_table.sort_index(kind="stable").to_csv(directory / "long.csv")
    yield "one long file", directory / "long.csv"

    for label, date_format in (("ISO", "%Y-%m-%d"), ("US", "%m/%d/%Y")):
        (directory / label).mkdir()
        for name, column in closes.set_axis(closes.index.strftime(date_format)).items():
            close = column.dropna()
            scales = {"Open": 1.001, "High": 1.01, "Low": 0.99, "Close": 1, "Adj Close": 0.9}
            bars = pd.DataFrame({field: close * scale for field, scale in scales.items()})
            bars.round(4).assign(Volume=1_234_500).to_csv(directory / label / f"{name}.csv")
        yield f"a file an asset, {label} dates", directory / label


def load_uncached(path: Path) -> None:
    """Load `path` with an empty date-parsing cache, as in a new process."""
    date_formats._normalize_date.cache_clear()
    load_prices(path)


def print_comparison(label: str, path: Path) -> None:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    jobs = lambda: load_uncached(path), lambda: list(map(pd.read_csv, files))
    rounds = [
        [timeit(job, timer=process_time, number=1) for job in jobs] for _ in range(ROUND_COUNT)
    ]
    btfolio_seconds, pandas_seconds = np.min(rounds, axis=0)
    print(
        f"{label:28} {btfolio_seconds:6.2f} s {pandas_seconds:6.2f} s "
        f"{btfolio_seconds / pandas_seconds:6.2f}x"
    )


def main(assets: int = 500, years: int = 20) -> None:
    print(f"{assets} assets by {years} years; best of {ROUND_COUNT}")
    print(f"{'':28} {'btfolio':>8} {'read_csv':>8} {'ratio':>7}")
    with TemporaryDirectory() as directory:
        for label, path in write_layouts(generate_closes(assets, years), Path(directory)):
            print_comparison(label, path)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
