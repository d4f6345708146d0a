"""A validated combination of one strategy, one price table and one set of options."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import backtrader as bt
import numpy as np
import pandas as pd

from ..backtrader_adapter.commission import NO_COMMISSION, build_costs
from ..backtrader_adapter.executor import Executor
from ..backtrader_adapter.next_bar import declare_next_time
from ..backtrader_adapter.portfolio_broker import PortfolioBroker
from ..backtrader_adapter.standalone import declare_cerebro_requirement
from ..brokers.commissions import ProportionalCommission
from ..brokers.parsing import Commission, add_cost_bps, resolve_asset_schemes
from ..compiled import Floats
from ..core.algorithm import Algorithm
from ..core.config import RunConfig, get_options
from ..core.costs import Costs
from ..core.financing import AccountTerms
from ..core.frictions import check_volumes
from ..core.interest import Rate
from ..core.ledger import Ledger, resolve_fill
from ..core.market_data import MarketData
from ..core.measures import EquityCurve
from ..core.prices import BOND, Prices, format_timestamp
from ..core.rule import Rule
from ..core.rule_runner import RuleRunner
from ..core.schedule import Schedule
from ..core.simulate import AccountHistory, Decisions, book_targets, simulate
from ..core.trade_limits import TradeLimits
from ..errors import CerebroRequiredError, SettingError, add_error_context
from ..feeds import add_feeds
from ..feeds.account_terms import build_account_terms
from ..feeds.rates import resolve_risk_free_rate
from ..strategies import PortfolioStrategy, find_strategy
from .benchmark import BenchmarkSpec, align_prices, resolve_benchmark
from .cerebro_run import LateBroker, run_and_record
from .inputs import list_input_paths, load_prices_from_options

DEFAULT_BOND_RATE = 0.02
TRIAL_ACCOUNTS = ((0.1, 500.0), (1000.0, 0.0))
"""The multiple of the starting cash, and the cost in basis points, of each trial run."""
RUN_OPTIONS = tuple(get_options("account", "run"))
"""The keywords of `backtest` that are not reported as the strategy's parameters."""


@dataclass(frozen=True, eq=False)
class Run:
    """Create one with `from_options`. `dataclasses.replace` copies share the market data.

    The fields after `config` are its options once they have been resolved against the prices.
    """

    strategy: type[PortfolioStrategy]
    params: dict[str, Any]
    """The given parameters and options of the strategy."""
    config: RunConfig
    prices: Prices
    """The prices of the traded assets."""
    observed: Prices | None
    market: MarketData = field(repr=False)
    trade_from: pd.Timestamp | None
    commission: Commission
    fill: str
    risk_free_rate: Rate | None
    """None selects the default for the measured bars, in `build_curve`."""
    benchmark: BenchmarkSpec
    observed_requirements: list[str] = field(default_factory=list, kw_only=True)
    """The uses of Cerebro that running the strategy has revealed. Copies share the list."""

    @classmethod
    def from_options(
        cls, strategy: str | type[PortfolioStrategy], prices: Any = None, **keywords: Any
    ) -> Run:
        """Validate the arguments of `backtest`, and build a run from them."""
        strategy = find_strategy(strategy)
        reject_name_conflicts(strategy, keywords)
        table = load_prices_from_options(
            strategy.default_data if prices is None else prices, [strategy], keywords
        )
        params = {key: value for key, value in keywords.items() if key not in RUN_OPTIONS}
        configured = strategy.create_standalone(strategy.build_config(keywords), **params)
        config = configured.run_config
        table = _add_bond(table, strategy, config.bond_rate, config.periods_per_year)
        bond = None if table.bond_rate is None else BOND
        names, observed_names = strategy.choose_assets(configured, table.assets, bond)
        traded = table if len(names) == len(table.assets) else _select_assets(table, names)
        fill = _resolve_fill(config.fill, traded)
        market = _build_market(traded, fill, config)
        if config.impact:
            check_volumes(market)
        dates = traded.dates
        run = cls(
            strategy=strategy,
            params=params,
            config=config,
            prices=traded,
            observed=Prices(table.close[observed_names].ffill().reindex(dates))
            if observed_names
            else None,
            market=market,
            trade_from=strategy.resolve_trade_from(configured, dates.to_numpy(), table.trade_from),
            commission=add_cost_bps(config.commission, config.cost_bps),
            fill=fill,
            risk_free_rate=config.risk_free_rate,
            benchmark=resolve_benchmark(config.benchmark, table),
        )
        vars(run)["configured"] = configured
        if "benchmark" in strategy.shared_options and (sleeve := run.benchmark.as_sleeve(names)):
            run = run.with_params(benchmark=sleeve)
        return run._delay_for_benchmark_warm_up()

    @cached_property
    def configured(self) -> PortfolioStrategy:
        """A standalone instance of the strategy. Each simulation trains a copy of its rule."""
        return self.strategy.create_standalone(self.config, **self.params)

    @property
    def cash(self) -> float:
        return float(self.config.cash)

    @property
    def impact(self) -> float:
        return float(self.config.impact or 0)

    @property
    def inputs(self) -> tuple[Path, ...]:
        rates = self.prices.bond_rate, self.market.cash_rate, self.risk_free_rate
        sources = self.prices, self.market.members, self.benchmark, *rates, *self.params.values()
        strategies = self.strategy, self.benchmark.strategy
        return list_input_paths(
            strategies, *sources, self.config.cash_flows, self.config.margin_rate
        )

    @cached_property
    def rule(self) -> Rule:
        cls, strategy = self.strategy, self.configured
        return cls.adapt_to_market(strategy, cls.build_rule(strategy), self.market)

    @property
    def cerebro_requirement(self) -> str | None:
        """Why the array engine cannot run this strategy; None if nothing has shown that yet."""
        reasons = self.observed_requirements
        return reasons[0] if reasons else self.strategy.get_cerebro_requirement(self.configured)

    def retry_in_cerebro[T](self, action: Callable[[], T]) -> T:
        """Call `action`, and call it again if it reveals that the strategy requires Cerebro.

        The second attempt runs as in a user's own Cerebro, where the strategy is a pure rule until
        it first uses Backtrader, so that this use cannot change an earlier decision. If that fails
        too, a third runs it as if it set `requires_cerebro`.
        """
        while True:
            try:
                return action()
            except CerebroRequiredError as error:
                if len(self.observed_requirements) > 1:
                    raise
                self.observed_requirements.append(error.reason)

    @property
    def hindsight(self) -> bool:
        # Until Cerebro has run its __init__, such a strategy cannot say all that it needs.
        return self.retry_in_cerebro(
            lambda: self.strategy.hindsight if self.cerebro_requirement else self.rule.needs.future
        )

    @cached_property
    def schemes(self) -> list[bt.CommInfoBase]:
        """Each traded asset's commission scheme."""
        return resolve_asset_schemes(self.commission, self.market.assets, self.market.bond)

    @cached_property
    def costs(self) -> Costs:
        return build_costs(self.schemes, self.impact)

    @cached_property
    def limits(self) -> TradeLimits:
        return TradeLimits.from_params(self.config, self.market.asset_count, self.market.bond)

    @cached_property
    def terms(self) -> AccountTerms:
        return build_account_terms(self.config, self.market)

    def build_ledger(self, *, is_delayed: bool = False, keep_trades: bool = False) -> Ledger:
        account = self.market, self.costs, self.limits, self.cash, self.fill
        return Ledger(
            *account,
            terms=self.terms,
            buy_and_hold=self.rule.buy_and_hold,
            is_delayed=is_delayed,
            keep_trades=keep_trades,
        )

    def build_rule_runner(
        self, ledger: Ledger | None = None, schedule: Schedule | None = None
    ) -> RuleRunner:
        observed = None if self.observed is None else MarketData.from_prices(self.observed)
        schedule = self.config.rebalance if schedule is None else schedule
        return RuleRunner(
            self.rule, ledger or self.build_ledger(), observed, schedule, self.trade_from
        )

    def simulate(
        self, cached_decisions: Decisions | None = None, is_delayed: bool = False
    ) -> tuple[Decisions, AccountHistory]:
        """Simulate the run, reusing `cached_decisions` if they do not depend on account state."""

        def run_engine() -> tuple[Decisions, AccountHistory]:
            if not self.cerebro_requirement or (cached_decisions and cached_decisions.reusable):
                return self.simulate_on_arrays(cached_decisions, is_delayed)
            broker = LateBroker if is_delayed else PortfolioBroker
            return self.run_in_cerebro(broker, suppress_output=True)[:2]

        return self.retry_in_cerebro(run_engine)

    def simulate_on_arrays(
        self, cached_decisions: Decisions | None = None, is_delayed: bool = False
    ) -> tuple[Decisions, AccountHistory]:
        ledger = self.build_ledger(is_delayed=is_delayed)
        if cached_decisions is not None and cached_decisions.reusable:
            decisions = cached_decisions
            history = book_targets(decisions.targets, ledger, self.cash)
        else:
            decisions, history = simulate(self.build_rule_runner(ledger))
        return decisions, self.extend_past_depletion(decisions, history)

    def extend_past_depletion(
        self, decisions: Decisions, history: AccountHistory
    ) -> AccountHistory:
        """Return `history`, with the returns of this run without flows after any depletion."""
        if self.config.cash_flows is None:
            return history

        def simulate_without_flows() -> Floats:
            run = self.without_cash_flows()
            if run.costs.custom_schemes:
                return run.run_in_cerebro(PortfolioBroker, suppress_output=True)[1].values
            return run.simulate(decisions)[1].values

        return history.extend_past_depletion(simulate_without_flows)

    def compute_decisions(self, ledger: Ledger | None = None, stop: int | None = None) -> Decisions:
        """Return the decisions before row `stop`. Cerebro, if it is required, takes all rows.

        Args:
            ledger: The account that a pure rule reads; by default, a new one.
        """

        def run_engine() -> Decisions:
            if self.cerebro_requirement:
                return self.simulate()[0]
            runner = self.build_rule_runner(ledger)
            runner.decide_all(stop)
            return Decisions.from_runner(runner)

        return self.retry_in_cerebro(run_engine)

    def verify_reusability(self, decisions: Decisions) -> Decisions:
        """Return this run's `decisions`, marked as not reusable if trial runs decide differently.

        User code in Cerebro can read the account in ways that nothing records, so it is rerun with
        a poorer and a richer account. A pure rule needs no trial.
        """
        if not (decisions.reusable and self.cerebro_requirement):
            return decisions
        for cash_factor, bps in TRIAL_ACCOUNTS:
            trial = self.with_commission(ProportionalCommission(bps=bps))
            trial = trial.with_config(cash=self.cash * cash_factor)
            expected, actual = decisions.targets, trial.simulate()[0].targets
            if not (
                np.array_equal(expected.weights, actual.weights)
                and np.array_equal(expected.rebalance, actual.rebalance)
            ):
                return decisions._replace(reusable=False)
        return decisions

    def run_in_cerebro(
        self, broker: type[bt.BrokerBase], suppress_output: bool = False
    ) -> tuple[Decisions, AccountHistory, Executor]:
        """Run in Cerebro on `broker`. `suppress_output` hides what the strategy prints."""
        settings = {"trade_from": self.trade_from} | self.fill_setting

        def run_cerebro() -> tuple[Decisions, AccountHistory, Executor]:
            account = broker(cash=self.cash, coc=self.fill == "close")
            cerebro = self.build_cerebro(account, self.observed, **settings)
            return run_and_record(cerebro, len(self.market), suppress_output)

        decisions, history, executor = self.retry_in_cerebro(run_cerebro)
        strategy = cast(PortfolioStrategy, executor.strategy)
        if not self.cerebro_requirement and (
            reason := self.strategy.get_cerebro_requirement(strategy)
        ):
            self.observed_requirements.append(reason)
        return decisions, self.extend_past_depletion(decisions, history), executor

    @property
    def fill_setting(self) -> dict[str, str]:
        """The strategy's `fill`, unless the prices or the broker's `coc` already give that fill."""
        is_implied = self.fill in ("close", _resolve_fill(None, self.prices))
        return {} if is_implied else {"fill": self.fill}

    def book_trades(self, decisions: Decisions) -> Ledger:
        """Book `decisions` again, in a ledger that keeps each trade."""
        book_targets(decisions.targets, ledger := self.build_ledger(keep_trades=True), self.cash)
        return ledger

    def find_first_decision_row(self) -> int:
        """Return the first row after the warm-up at which the rule returns a target."""
        return self.retry_in_cerebro(self._find_first_decision_row)

    def _find_first_decision_row(self) -> int:
        if self.cerebro_requirement:
            return self.simulate()[0].first_row
        runner = self.build_rule_runner()
        row = start = runner.find_start()
        may_defer = not isinstance(self.rule, Algorithm) or self.rule.may_defer_first_decision
        while may_defer and runner.targets.first_row is None:
            if row == len(self.market):
                return start
            runner.decide(row := row + 1)
        return runner.targets.first_row or start

    def get_notes(self) -> list[str]:
        """Return what a reader must know about this kind of run."""
        return []

    def with_params(self, **params: Any) -> Run:
        """Return a copy with these parameters or options of the strategy."""
        options = {key: params[key] for key in params.keys() & get_options("strategy").keys()}
        return replace(self, params=self.params | params, config=replace(self.config, **options))

    def with_config(self, **options: Any) -> Run:
        """Return a copy with these `options`, which must not affect the resolved fields."""
        return replace(self, config=replace(self.config, **options))

    def without_cash_flows(self) -> Run:
        return self.with_config(cash_flows=None, cash_flow_growth=None)

    def with_commission(self, commission: Commission) -> Run:
        """Return a copy whose only cost is `commission`."""
        return replace(self.with_config(impact=None), commission=commission)

    def with_delisting_return(self, delisting_return: float) -> Run:
        return self.with_config(delisting_return=delisting_return).with_prices(self.prices)

    def with_prices(self, prices: Prices) -> Run:
        """Return a copy that trades `prices`, which must have the same assets."""
        return replace(self, prices=prices, market=_build_market(prices, self.fill, self.config))

    def with_last_row(self, row: int) -> Run:
        """Return a copy of this run that ends at `row`, with the same statuses of its assets."""
        observed = None if self.observed is None else self.observed.head(row + 1)
        prices, market = self.prices.head(row + 1), self.market.head(row + 1)
        flows = self.terms.cash_flows and self.terms.cash_flows.select_until(market.times[row - 1])
        run = self.with_config(cash_flows=flows)
        return replace(run, prices=prices, market=market, observed=observed)

    def with_first_row(self, row: int) -> Run:
        """Return a copy of this run whose first decision is at `row`."""
        return replace(self, trade_from=self.prices.dates[row + 1])

    def build_baseline_run(self, strategy: type[PortfolioStrategy], first_row: int) -> Run:
        """Return a run of `strategy` with its defaults and this run's options, from `first_row`."""
        field_values = {run_field.name: getattr(self, run_field.name) for run_field in fields(Run)}
        defaults = strategy.get_defaults()
        config = replace(self.config, **{key: defaults[key] for key in get_options("strategy")})
        overrides: dict[str, Any] = {"strategy": strategy, "params": {}, "config": config}
        overrides |= {"observed": None, "observed_requirements": []}
        return Run(**field_values | overrides).with_first_row(first_row)

    def build_benchmark_run(self, first_row: int) -> Run:
        """Return a run of the benchmark with this run's options and schedule, from `first_row`."""
        benchmark = self.benchmark
        run = self.build_baseline_run(benchmark.strategy, first_row)
        schedule = benchmark.strategy.inherit_schedule(self.config.schedule)
        run = run.with_params(**benchmark.params | {"rebalance": schedule})
        if benchmark.prices is None:
            return run
        prices = align_prices(benchmark.prices, self.prices.dates)
        with_opens, rate = prices.open is not None, self.market.cash_rate
        market = MarketData.from_prices(prices, with_opens=with_opens, cash_rate=rate)
        run = run.with_config(members=None, delisting_return=None)
        return replace(run, prices=prices, market=market).with_options_of(self)

    def with_options_of(self, other: Run) -> Run:
        """Return this benchmark run with the cash, costs and fill of `other`, where they apply."""
        commission, impact, fill = other.commission, other.impact, other.fill
        if self.benchmark.is_index:
            commission, impact = NO_COMMISSION, 0.0
        elif isinstance(commission, Mapping):
            asset_names = None, *self.market.assets
            commission = {
                name: scheme for name, scheme in commission.items() if name in asset_names
            }
        if fill == "open" and self.prices.open is None:
            fill = "close"
        run = self.with_config(impact=impact or None, cash=other.cash)
        return replace(run, commission=commission, fill=fill)

    def check_benchmark_start(self, values: Floats, first_row: int) -> Floats:
        if (missing_count := len(self.market) - first_row - len(values)) > 0:
            raise SettingError(
                f"The benchmark {self.benchmark} makes its first decision on "
                f"{format_timestamp(self.market.times[first_row + missing_count])}. Give a later "
                "--trade-from."
            )
        return values

    def _delay_for_benchmark_warm_up(self) -> Run:
        if self.benchmark.is_market or self.benchmark.prices is not None or len(self.market) < 2:
            return self
        baseline = replace(
            self.build_baseline_run(self.benchmark.strategy, 0), trade_from=self.trade_from
        )
        with add_error_context("The benchmark"):
            baseline.strategy.choose_assets(baseline.configured, self.market.assets, BOND)
            first_row = baseline.find_first_decision_row()
        return self.with_first_row(first_row) if first_row else self

    def build_curve(self, first_row: int, values: Floats) -> EquityCurve:
        """Build the equity curve of `values`, which start at `first_row`."""
        times, calendar = (
            self.market.times[first_row : first_row + len(values)],
            self.market.calendar,
        )
        rate = resolve_risk_free_rate(self.risk_free_rate, self.account_rates, times, calendar)
        return EquityCurve(times, values, self.config.periods_per_year, rate, calendar)

    @property
    def account_rates(self) -> tuple[Rate | None, Rate | None]:
        """The rates of the bond and of cash."""
        return self.prices.bond_rate, self.market.cash_rate

    def build_cerebro(
        self, broker: bt.BrokerBase, observed: Prices | None, **settings: Any
    ) -> bt.Cerebro:
        """Build a Cerebro with this run's feeds, costs and strategy. `settings` extend `params`."""
        cerebro = bt.Cerebro(stdstats=False)
        cerebro.broker = broker
        for table in (self.prices, observed):
            if table is not None:
                add_feeds(cerebro, table)
        for name, scheme in zip(self.market.assets, self.schemes, strict=True):
            broker.addcommissioninfo(scheme, name=name)
        options = self.config.get_values("account")
        options |= dict.fromkeys(["fill", *self.config.find_unused_financing()])
        settings = {key: value for key, value in options.items() if value is not None} | settings
        declare_cerebro_requirement(cerebro, next(iter(self.observed_requirements[1:]), None))
        declare_next_time(cerebro, self.market.find_next_time)
        cerebro.addstrategy(self.strategy, **self.params | settings)
        return cerebro


def reject_name_conflicts(strategy: type[PortfolioStrategy], keys: Iterable[str]) -> None:
    """Raise `SettingError` if one of `keys` names both a run option and a parameter."""
    parameters = strategy.get_parameter_defaults().keys() - strategy.shared_options
    for key in sorted({*keys} & {*RUN_OPTIONS} & parameters):
        raise SettingError(
            f"{key} is both an option of the run and a parameter of {strategy.get_label()}, so it "
            "is unclear which is meant. Rename the parameter."
        )


def _build_market(prices: Prices, fill: str, config: RunConfig) -> MarketData:
    return MarketData.from_prices(
        prices,
        with_opens=fill == "open",
        members=config.members,
        cash_rate=config.cash_rate,
        delisting_return=config.delisting_return,
    )


def _add_bond(
    table: Prices,
    strategy: type[PortfolioStrategy],
    rate: Rate | None,
    periods_per_year: float | None,
) -> Prices:
    """Add the synthetic bond. On nominal dates, it accrues over `periods_per_year` bars a year."""
    if (
        table.nominal_dates
        and periods_per_year is not None
        and periods_per_year != table.nominal_year
    ):
        table = replace(table, nominal_year=periods_per_year)
        rate = table.bond_rate if rate is None else rate
    if rate is None and strategy.needs_bond and table.bond_rate is None:
        rate = DEFAULT_BOND_RATE
    return table if rate is None else table.with_bond(rate)


def _select_assets(table: Prices, names: list[str]) -> Prices:
    """Select the assets `names`, and rebuild the bond so that it keeps no other asset's dates."""
    if table.bond_rate is None or BOND not in names or len(names) == 1:
        return table.select(names)
    return table.select([name for name in names if name != BOND]).with_bond(table.bond_rate)


def _resolve_fill(requested: str | None, prices: Prices) -> str:
    return resolve_fill(requested, prices.open is not None, prices.assumes_close_fill)
