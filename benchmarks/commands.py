"""End-to-end command times with a warm and a cold compile cache, and CSV export against pandas."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import (
    ENTRY_COMMAND,
    format_duration,
    generate_closes,
    measure_best_time,
    measure_command,
    print_header,
    print_row,
)

from btfolio.research import Result, backtest

COMPARED_STRATEGIES = "cwmr,olmar,pamr,rmr,tco,eg,ons,anticor,kelly,crp"
WARM_COMMANDS = (
    "--strategy cwmr",
    "--strategy cwmr --engine array",
    "reproduce cwmr",
    "reproduce bond-stock",
)
COLD_COMMANDS = (
    "--strategy cwmr",
    "--strategy blend",
    f"compare --strategies {COMPARED_STRATEGIES} --data djia",
)


def save_with_pandas(result: Result, output_directory: Path) -> None:
    for name in ("equity", "weights", "trades"):
        getattr(result, name).to_csv(output_directory / f"{name}.csv")


def main(output_directory: Path) -> None:
    print_header("Command", "Time")
    imports = [sys.executable, "-c", "import backtrader, numba, pandas"]
    print_row("The three imports alone", min(measure_command(imports) for _ in range(5)))
    for line in WARM_COMMANDS:
        print_row(
            f"`{line}`", min(measure_command([*ENTRY_COMMAND, *line.split()]) for _ in range(5))
        )
    for index, line in enumerate(COLD_COMMANDS):
        measurement = measure_command(
            [*ENTRY_COMMAND, *line.split()], NUMBA_CACHE_DIR=str(output_directory / str(index))
        )
        print_row(f"`{line}`, compiling", measurement)

    print_header("500 assets by 5,000 bars", "`save`", "`to_csv`", "Ratio")
    for strategy in ("cwmr", "crp"):
        result = backtest(strategy, generate_closes(500, 5000), cost_bps=10)
        btfolio_seconds = measure_best_time(partial(result.save, output_directory))
        pandas_seconds = measure_best_time(
            partial(save_with_pandas, result, output_directory), max_runs=2
        )
        print_row(
            strategy,
            format_duration(btfolio_seconds),
            format_duration(pandas_seconds),
            f"{pandas_seconds / btfolio_seconds:.1f}x",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
