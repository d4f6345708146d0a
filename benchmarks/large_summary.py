"""The summary of `blend` on 3,000 ragged assets, against the run itself."""

from time import perf_counter

from timing import format_duration, generate_closes, print_header, print_row

from btfolio.feeds import Prices
from btfolio.research import backtest

COSTS = ({"cost_bps": 10}, {"cost_bps": 5}, {"commission": "ibkr", "cash": 1e8})


def main() -> None:
    prices, warm_up_prices = Prices(generate_closes(3000, 1260, 1000)), generate_closes(30, 250, 10)
    print_header("`blend`, 3,000 by 1,260, ragged", "Run", "Summary", "Ratio")
    for options in COSTS:
        backtest("blend", warm_up_prices, **options).summary()
        start_time = perf_counter()
        result = backtest("blend", prices, **options)
        run_seconds = perf_counter() - start_time
        result.summary()
        seconds = perf_counter() - start_time - run_seconds
        print_row(
            result.assumptions["costs"],
            format_duration(run_seconds),
            format_duration(seconds),
            f"{seconds / run_seconds:.1f}x",
        )


if __name__ == "__main__":
    main()
