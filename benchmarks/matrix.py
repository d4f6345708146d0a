"""Every strategy through every interface, on synthetic markets of several sizes, at 10 bp.

Each cell is the best warm time and the process's peak memory. A path that exceeds the time limit
is not tried on a larger market. The bond/stock strategies take the first asset alone.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from timing import (
    ENTRY_COMMAND,
    generate_closes,
    measure_call,
    measure_command,
    print_header,
    print_row,
)

from btfolio.feeds import Prices
from btfolio.research import backtest
from btfolio.strategies import registered

SIZES = ("2x300", "30x5000", "30x50000", "300x5000", "500x5000", "500x50000", "5000x5000")
STRATEGIES = sorted(registered().keys() - {"policy", "replay"})  # which need an input
PATHS = {
    "Array engine": {"engine": "array"},
    "`PortfolioBroker`": {"broker": "portfolio"},
    "Backtrader's broker": {"broker": "stock"},
}
COMMAND = "Command line"
# Beyond this many prices, a cell would mostly time the reading of the CSV file.
MAX_FILE_CELLS = 2_500_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES)
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="ASSETSxBARS")
    parser.add_argument("--limit", type=int, default=10, help="seconds for one cell")
    parser.add_argument("--array-only", action="store_true", help="for the slow strategies")
    arguments = parser.parse_args()
    timed_out: list[tuple[str, str, int, int]] = []
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.array_only:
            time_first_runs(arguments.strategies, Path(directory))
        for size in arguments.sizes:
            assets, bars = map(int, size.split("x"))
            time_size(assets, bars, arguments, timed_out, Path(directory))


def make_market(name: str, assets: int, bars: int, directory: Path) -> tuple[Prices, Path | None]:
    closes = generate_closes(1 if registered()[name].needs_bond else assets, bars)
    if closes.size > MAX_FILE_CELLS:
        return Prices(closes), None
    if not (file := directory / f"{closes.shape[1]}x{bars}.csv").exists():
        closes.to_csv(file, float_format="%.8g")
    return Prices(closes), file


def build_command(name: str, file: Path | None) -> list[object]:
    return [*ENTRY_COMMAND, "--strategy", name, "--data", file, "--cost-bps", 10]


def time_first_runs(names: list[str], directory: Path) -> None:
    print_header("Strategy", "First command, compiling", "Second command")
    for name in names:
        command = build_command(name, make_market(name, 2, 300, directory)[1])
        cache = str(directory / f"cache-{name}")
        print_row(name, *(measure_command(command, NUMBA_CACHE_DIR=cache) for _ in range(2)))


def time_size(
    assets: int,
    bars: int,
    arguments: argparse.Namespace,
    timed_out: list[tuple[str, str, int, int]],
    directory: Path,
) -> None:
    timeout, paths = arguments.limit, [*PATHS, COMMAND][: 1 if arguments.array_only else None]
    print_header(f"{assets:,} assets by {bars:,} bars", *paths)
    for name in arguments.strategies:
        if registered()[name].needs_bond and assets > 30:
            continue
        prices, file = make_market(name, assets, bars, directory)
        warm_up_prices = make_market(name, 2, 300, directory)[0]
        cells = []
        for path in paths:
            # No path can be quicker than the array engine.
            lower_bound_paths = (path, paths[0])
            if any(
                n == name and p in lower_bound_paths and a <= assets and b <= bars
                for n, p, a, b in timed_out
            ):
                cells.append("-")
                continue
            if path != COMMAND:
                run = partial(backtest, name, cost_bps=10, **PATHS[path])
                measurement = measure_call(
                    partial(run, prices), partial(run, warm_up_prices), timeout
                )
            elif file is None:
                cells.append("-")
                continue
            else:
                measurement = measure_command(build_command(name, file), timeout)
            if measurement is None:
                timed_out.append((name, path, assets, bars))
            cells.append(str(measurement or f"over {timeout} s"))
        print_row(name, *cells)


if __name__ == "__main__":
    main()
