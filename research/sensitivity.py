"""The sensitivity of a run and its benchmark to costs, execution delay and account size."""

from functools import cache, cached_property, partial

import numpy as np

from .. import progress
from ..brokers.commissions import ProportionalCommission
from ..compiled import Floats
from ..core.benchmark import Benchmark
from ..core.simulate import Decisions
from ..resources import in_threads
from .break_even import (
    MAX_TESTED_BPS,
    TIE_TOLERANCE,
    BreakEven,
    compute_log_ratio,
    find_break_even,
    sample_rates,
)
from .capacity import find_capacity
from .parallel import needs_processes
from .run import Run

MAX_SEARCHED_CELLS = 3_000_000
"""From this many bars times assets on, a summary does not rerun a rule for each rate and size."""


class Sensitivity:
    """Reruns a run and its benchmark under other settings, reusing decisions that remain valid.

    Args:
        paid_bps: The mean cost per side that the run paid.
        wealth: The run's wealth, if simulating the run again would give it.
    """

    def __init__(
        self, run: Run, decisions: Decisions, paid_bps: float = 0.0, wealth: float | None = None
    ) -> None:
        self._run, self._decisions, self._paid_bps = run, decisions, min(paid_bps, MAX_TESTED_BPS)
        self._wealths: dict[float, float] = {}
        self._benchmark_wealths: dict[float, float] = {}
        self._benchmark_decisions: Decisions | None = None
        self._delayed_wealth: float | None = None
        if wealth is not None and not run.costs.custom_schemes:
            flat_costs = self._build_run_at_cost(self._paid_bps).costs
            if not run.impact and np.array_equal(run.costs.table, flat_costs.table):
                self._wealths[self._paid_bps] = wealth
        self._sampled_rates = sorted({0.0, 10.0, *self._wealths})

    def simulate_market(self, variation: Run | None = None) -> Floats:
        """Return the market's values at the costs, cash and fill of `variation`, or of the run."""
        run = variation or self._run
        return self._market.simulate_history(run.costs, run.cash, run.fill, run.terms).values

    def simulate_benchmark(self, variation: Run | None = None) -> Floats:
        """Return the benchmark's values at the costs, cash and fill of `variation`, or of the run.

        A custom commission requires Cerebro, so with one the benchmark pays no costs.
        """
        variation = variation or self._run
        if variation.costs.custom_schemes:
            variation = self._build_run_at_cost(0)
        if variation.benchmark.is_market:
            return self.simulate_market(variation)
        run = self._benchmark_run.with_options_of(variation)
        with progress.use_display(None):
            decisions, statement = run.simulate(self._benchmark_decisions)
            if self._benchmark_decisions is None:
                self._benchmark_decisions = run.verify_reusability(decisions)
        return variation.check_benchmark_start(statement.values, self._decisions.first_row)

    def simulate_cost_free_benchmark(self) -> Floats:
        """Return the benchmark's values with the run's fill and no costs."""
        return self.simulate_benchmark(self._build_run_at_cost(0))

    def simulate_delayed_wealth(self) -> float:
        if self._delayed_wealth is None:
            self._delayed_wealth = self._simulate_wealth(self._run, is_delayed=True)
        return self._delayed_wealth

    def get_wealth_at_cost(self, bps: float) -> float:
        """Return the final wealth at a cost of `bps` per side instead of the run's costs."""
        if bps not in self._wealths:
            self._wealths[bps] = self._simulate_wealth(self._build_run_at_cost(bps))
        return self._wealths[bps]

    def get_benchmark_wealth_at_cost(self, bps: float) -> float:
        if bps not in self._benchmark_wealths:
            self._benchmark_wealths[bps] = _compute_final_wealth(
                self.simulate_benchmark(self._build_run_at_cost(bps))
            )
        return self._benchmark_wealths[bps]

    @cached_property
    def is_smooth(self) -> bool:
        """Whether the run and its benchmark make the same trades at any costs."""
        self.get_benchmark_wealth_at_cost(0.0)  # makes the benchmark's decisions
        benchmark, limits = self._benchmark_decisions, self._run.limits
        is_reusable = self._verified_decisions.reusable and (
            benchmark is None or benchmark.reusable
        )
        return is_reusable and not (
            limits.lots.any() or limits.band or self._run.config.uses_margin
        )

    @cached_property
    def break_even(self) -> BreakEven:
        """The cost rates per side at which the run is ahead of the benchmark at the same rate."""
        return find_break_even(self._get_wealths_at_cost, self.is_smooth, self._paid_bps)

    @property
    def is_search_slow(self) -> bool:
        """Whether each of a search's 15 to 60 steps would repeat a large run or a training."""
        market = self._run.market
        is_large = len(market) * market.asset_count >= MAX_SEARCHED_CELLS
        is_slow = is_large or self._decisions.rule.needs.long_training
        return is_slow and not self._verified_decisions.reusable

    @cached_property
    def sampled_break_even(self) -> BreakEven:
        """The comparison at 0 and 10 bp alone, and at the run's own rate if that is flat.

        These reruns are concurrent with the delayed one, which a summary also needs.
        """
        rates = self._sampled_rates
        jobs = [partial(self.get_wealth_at_cost, bps) for bps in rates if bps not in self._wealths]
        if not self._run.costs.custom_schemes:
            jobs.append(partial(self.simulate_delayed_wealth))
        releases_gil = not (needs_processes(self._run.strategy) or self._run.cerebro_requirement)
        in_threads(lambda job: job(), jobs, releases_gil)
        return sample_rates(self._get_wealths_at_cost, rates)

    def get_wealths_at_size(self, cash: float) -> tuple[float, float]:
        """Return the run's wealth with impact (1 unless given) and the benchmark's without any."""
        run = self._run.with_config(cash=cash, impact=self._run.impact or 1.0)
        return self._simulate_wealth(run), _compute_final_wealth(
            self.simulate_benchmark(run.with_config(impact=None))
        )

    def find_capacity(self) -> float | None:
        """Return the largest starting value at which the run is ahead, by `get_wealths_at_size`."""
        no_impact = self._run.with_config(impact=None)
        if self.is_smooth and no_impact.costs.is_proportional:
            wealths = (
                self._simulate_wealth(no_impact),
                _compute_final_wealth(self.simulate_benchmark(no_impact)),
            )
            if compute_log_ratio(*wealths) <= TIE_TOLERANCE:  # impact can only lower its wealth
                return 0.0
        get_margin = cache(
            lambda cash: compute_log_ratio(*self.get_wealths_at_size(cash)) - TIE_TOLERANCE
        )
        return find_capacity(get_margin, self._run.cash, self.is_smooth)

    @cached_property
    def _verified_decisions(self) -> Decisions:
        with progress.use_display(None):
            return self._run.verify_reusability(self._decisions)

    @cached_property
    def _market(self) -> Benchmark:
        return Benchmark(self._run.market, self._decisions.first_row)

    @cached_property
    def _benchmark_run(self) -> Run:
        return self._run.build_benchmark_run(self._decisions.first_row)

    def _get_wealths_at_cost(self, bps: float) -> tuple[float, float]:
        return self.get_wealth_at_cost(bps), self.get_benchmark_wealth_at_cost(bps)

    def _build_run_at_cost(self, bps: float) -> Run:
        return self._run.with_commission(ProportionalCommission(bps=bps))

    def _simulate_wealth(self, run: Run, is_delayed: bool = False) -> float:
        # A delay changes the positions that user code in Cerebro sees, which no trial varies.
        cached_decisions = (
            None if is_delayed and run.cerebro_requirement else self._verified_decisions
        )
        with progress.use_display(None):
            return _compute_final_wealth(run.simulate(cached_decisions, is_delayed)[1].values)


def _compute_final_wealth(values: Floats) -> float:
    """Return the wealth: infinity after an overflow, and 0 after an underflow."""
    if np.isfinite(values[-1]):
        return float(values[-1] / values[0])
    return np.inf if values[np.isfinite(values)][-1] > values[0] else 0.0
