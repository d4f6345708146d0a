"""A step of a ten-year-old local account on 100 assets, against a backtest, in CPU time."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from timing import (
    ENTRY_COMMAND,
    format_duration,
    generate_closes,
    measure_command,
    print_header,
    print_row,
)

from btfolio.feeds import Prices
from btfolio.paper.account import open_for_update
from btfolio.paper.records import Order

ASSET_COUNT, BAR_COUNT, ACCOUNT_AGE_BARS = 100, 2780, 2520
RUN_COUNT = 5
STRATEGIES = ("cwmr", "tco", "kelly", "blend")


def open_account(account: Path, options: list[object], prices: Prices) -> None:
    """Create `account` one step behind `prices`, with a fill in every asset on every day."""
    days = prices.dates.strftime("%Y-%m-%d")
    for last_index in (-1 - ACCOUNT_AGE_BARS, -3, -2):
        measure_command(
            [
                *ENTRY_COMMAND,
                "paper",
                "step",
                "--account",
                account,
                *options,
                "--end",
                days[last_index],
            ]
        )
    with open_for_update(account) as store:
        state = store.require_state()
        for day in days[-ACCOUNT_AGE_BARS:-3]:
            fills = [Order(day, asset, 1, "filled", 1, 50, 0.05, day) for asset in prices.assets]
            store.save(replace(state, newest=day, benchmark_history=None, backtest=None), fills)
        store.save(state)


def measure_cpu_time(command: list[object]) -> float:
    """Return the user and system seconds of `command`, which other processes barely affect."""
    start = os.times()
    measure_command(command)
    return sum(os.times()[2:4]) - sum(start[2:4])


def main(directory: Path) -> None:
    prices, file = Prices(generate_closes(ASSET_COUNT, BAR_COUNT)), directory / "prices.csv"
    prices.close.to_csv(file)
    print_header("Strategy", "Backtest", "`paper step`", "Ratio", "File")
    for strategy in STRATEGIES:
        options = ["--strategy", strategy, "--data", file, "--cost-bps", 10]
        open_account(original := directory / f"{strategy}.db", options, prices)
        backtest_command = [*ENTRY_COMMAND, *options]
        step_command = [*ENTRY_COMMAND, "paper", "step", "--account", directory / "copy.db"]
        times = []
        for _ in range(RUN_COUNT):
            shutil.copy(original, directory / "copy.db")
            times.append((measure_cpu_time(backtest_command), measure_cpu_time(step_command)))
        backtest_seconds, step_seconds = map(min, zip(*times, strict=True))
        file_size = f"{original.stat().st_size / 1e6:.0f} MB"
        print_row(
            strategy,
            format_duration(backtest_seconds),
            format_duration(step_seconds),
            f"{step_seconds / backtest_seconds:.2f}",
            file_size,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
