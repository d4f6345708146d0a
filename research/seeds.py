"""Repeating a randomized strategy over many seeds, to measure the distribution of its results."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import pandas as pd

from ..core.market_data import NOT_IN_UNIVERSE
from ..core.measures import Measures
from ..core.parameters import require_integer
from ..core.simulate import simulate_block
from ..errors import SettingError
from ..feeds.sources import PriceSource
from ..resources import limit_to_workers
from ..strategies.bond_stock.learner import Learner
from ..strategies.eiie.strategy import EIIERule
from .backtest import backtest
from .engines import run_fastest, run_in_cerebro
from .parallel import can_fork, map_parallel, needs_processes
from .result import Result
from .signatures import StrategySource, allow_user_parameters
lazy from .keywords import RunKeywords

SEED_COUNT_VALIDATOR = require_integer(at_least=1, at_most=100_000)
QUANTILES = {"median": 0.5, "p5": 0.05, "p95": 0.95}
# A learner's run is so short that GIL contention would dominate: batch seeds, and fork for many.
LEARNER_BATCH_SIZE, MIN_SEEDS_TO_FORK = 50, 500


@allow_user_parameters
@limit_to_workers
def run_seeds(
    strategy: StrategySource,
    prices: PriceSource | None = None,
    *,
    seeds: int = 100,
    workers: int | None = None,
    **options: Unpack[RunKeywords],
) -> pd.DataFrame:
    """Backtest a strategy once for each of several consecutive seeds.

    Args:
        strategy: A strategy class, a name from `btfolio list`, or "FILE.py:Class".
        prices: Any source that `load_prices` accepts.
        seeds: The number of seeds. They count up from the option `seed`, which is 0 by default.
        workers: The number of CPU cores to use; all by default.
        options: The options of `backtest`.

    Returns:
        A DataFrame indexed by seed, with one column per measure.

    Raises:
        SettingError: `seeds` is not an integer from 1 to 100,000, or an option is invalid.
    """
    check_seed_count(seeds)
    return measure_seeds(backtest(strategy, prices, **options), seeds, workers)


def check_seed_count(seeds: int) -> None:
    if not SEED_COUNT_VALIDATOR.is_valid(seeds):
        raise SettingError(f"seeds must be {SEED_COUNT_VALIDATOR.description}, not {seeds!r}.")


def measure_seeds(
    first_result: Result, seed_count: int, workers: int | None = None
) -> pd.DataFrame:
    """Return the table of `run_seeds`, reusing `first_result` for the first seed."""
    base_run = first_result.run
    first_seed = int(base_run.config.seed)
    seeds = range(first_seed, first_seed + seed_count)
    in_cerebro = bool(base_run.costs.custom_schemes or base_run.cerebro_requirement)

    def rerun_seed(seed: int) -> Measures:
        run = base_run.with_params(seed=seed)
        return (run_in_cerebro(run, "portfolio") if in_cerebro else run_fastest(run)).measures

    fast_measure = None if in_cerebro else _build_fast_seed_measure(first_result)
    measure_seed, batch_size = (
        (fast_measure, LEARNER_BATCH_SIZE) if fast_measure else (rerun_seed, 1)
    )
    batches = map_parallel(
        "Running seeds",
        lambda batch: [measure_seed(seed) for seed in batch],
        [seeds[offset : offset + batch_size] for offset in range(1, seed_count, batch_size)],
        1 if in_cerebro else workers,
        needs_processes(base_run.strategy)
        or (bool(fast_measure) and seed_count >= MIN_SEEDS_TO_FORK and can_fork()),
    )
    rows = [first_result.measures, *(row for batch in batches for row in batch)]
    table = pd.DataFrame(rows, pd.Index(seeds, name="seed"))
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), float))


def _build_fast_seed_measure(first_result: Result) -> Callable[[int], Measures] | None:
    """Return a function from seed to measures that reuses the learner's states, if possible.

    Computing the states takes most of a learner's run time, and does not depend on the seed.
    """
    run, learner = first_result.run, first_result.decisions.rule
    if not isinstance(learner, Learner) or type(learner).learn is not Learner.learn:
        return None
    if (
        learner.traded_bar_count != len(first_result.values)
        or (run.market.status[first_result.first :] & NOT_IN_UNIVERSE).any()
    ):
        return None
    run_reseeded = learner.make_seed_runner()

    def measure_seed(seed: int) -> Measures:
        account_history = simulate_block(
            partial(run_reseeded, seed), first_result.decisions.targets, run.build_ledger()
        )
        return account_history.compute_measures(
            first_result.curve.with_values(account_history.values)
        )

    return measure_seed


def summarize_with_seeds(
    result: Result, seed_table: pd.DataFrame | None, *, exhaustive: bool = False
) -> dict[str, Any]:
    """Return `result.summary()` with the quantiles of `seed_table` under "seeds".

    Add a note if all seeds give the same wealth, or if a random learner ran with only one seed.
    """
    summary: dict[str, Any] = dict(result.summary(exhaustive=exhaustive))
    if seed_table is not None:
        summary["seeds"] = compute_seed_quantiles(seed_table)
        if len(seed_table) > 1 and seed_table["wealth"].max() <= seed_table["wealth"].min() * (
            1 + 1e-9
        ):
            summary["notes"].append("Every seed gave the same result.")
    elif isinstance(rule := result.run.configured.rule, Learner | EIIERule) and rule.is_random:
        seed_count = 100 if isinstance(rule, Learner) else 10
        summary["notes"].append(
            f"This is one run of a random learner (seed {rule.config.seed}). "
            f"Try --seeds {seed_count}."
        )
    return summary


def compute_seed_quantiles(seed_table: pd.DataFrame) -> dict[str, Any]:
    """Return each measure's `median`, `p5` and `p95` over the seeds on which it is defined."""
    quantiles = seed_table.quantile(list(QUANTILES.values())).set_axis(list(QUANTILES))
    nullable_quantiles = quantiles.astype(object).where(quantiles.notna(), None)
    return {
        "count": len(seed_table),
        "first": int(seed_table.index[0]),
        **{name: nullable_quantiles.loc[name].to_dict() for name in QUANTILES},
    }
