"""The result of a run. Tables and measures are computed lazily."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard, cast

import numpy as np
import pandas as pd
lazy from plotly.graph_objects import Figure

from .. import progress
from ..brokers import PortfolioBroker
from ..brokers.commissions import ProportionalCommission
from ..compiled import Flags, Floats
from ..core import measures
from ..core.costs import BASIS_POINT
from ..core.interest import Rate, RateSeries, compute_mean_rate, describe_rate
from ..core.ledger import Fills
from ..core.measure_types import MarketTestMeasures, RunMeasures
from ..core.measures import EquityCurve, to_finite_or_none
from ..core.outperformance import (
    STRESS_DELISTING_RETURN,
    Comparison,
    Evidence,
    apply_delisting_return,
)
from ..core.prices import Prices, format_timestamp
from ..core.significance import SharpeDifference, bootstrap_sharpe_difference
from ..core.simulate import AccountHistory, Decisions
from ..core.sizing import describe_uninvested
from ..core.sleeves import Sleeves
from ..errors import DataError
from ..files import atomic_writes, check_writable
from ..formats import (
    format_count,
    format_label,
    format_multiple,
    format_object,
    format_truncated_list,
)
from ..reports.csv_files import write_csv
from ..reports.verdict import format_verdict
from ..strategies.blend import FlooredSleeves
from ..strategies.hindsight import BCRP
from .account_measures import describe_closing, describe_terms, measure_flows, measure_margin
from .bond_stock import compute_bond_stock_metrics
from .capacity import compute_large_order_share
from .holdings import accumulate_fills, measure_holdings
from .policy import extract_policy
from .returns import compute_monthly_returns, compute_regret, compute_returns
from .run import Run
from .sensitivity import Sensitivity
from .summary import (
    Assumptions,
    BenchmarkMeasures,
    CapacityMeasures,
    FlowMeasures,
    HoldingsMeasures,
    JsonValue,
    MarginAndFlowMeasures,
    MarginMeasures,
    MeasureAttributes,
    Provenance,
    StrategyMeasures,
    Summary,
)
lazy from ..reports.document import write_page
lazy from ..reports.notebook import render_notebook_html
lazy from ..reports.run_text import describe_notes, describe_run
lazy from .provenance import build_provenance
lazy from .run_report import (
    build_comparison_lines,
    build_run_charts,
    build_run_page,
    build_wealth_chart,
)

MAX_WEIGHT_NOTE_RATIO = 1.1
SKIPPED_SEARCH_NOTE = (
    "Searching for the break-even cost and the capacity would repeat this long run 15 times or "
    "more. --report, compare --rank-by break_even_bps and summary(exhaustive=True) do so."
)


@dataclass(frozen=True, eq=False, repr=False)
class Result(MeasureAttributes):
    """The result of `backtest`. A measure is computed on first access, and is None if undefined."""

    run: Run
    decisions: Decisions
    account_history: AccountHistory
    engine: str
    rejected_orders: int = 0
    broker_fills: Fills | None = None
    """The broker's fills. If None, they are recomputed from `decisions` on first access."""

    def __post_init__(self) -> None:
        if (flows := self.run.terms.cash_flows) is not None:
            flows.check_dates(self.run.market.times, self.first)
        if not self.run.benchmark.is_market:
            self.run.benchmark.validate_coverage(self._dates, self.run.prices.nominal_dates)
        with np.errstate(over="ignore"):
            is_overflow = ~np.isfinite(self.values / self.values[0])
        if is_overflow.any():
            timestamp = format_timestamp(self._dates[is_overflow.argmax()])
            raise DataError(
                f"The account value overflowed on {timestamp}. "
                "Check that the data are real prices, or use less cash or a shorter period."
            )

    def __repr__(self) -> str:
        return f"<Result {self.label} on {self.run.prices.source}: wealth {self.wealth:.6g}>"

    def _repr_html_(self) -> str:
        summary = self.summary()
        text = describe_run(summary) + describe_notes(summary["notes"])
        return render_notebook_html(text, build_comparison_lines(self))

    @property
    def label(self) -> str:
        """The strategy's name, marked if it has hindsight."""
        return format_label(self.run.strategy.get_label(), self.run.hindsight)

    @property
    def rule(self) -> Any:
        """The algorithm, or the object of a user's class, with its state after the last bar."""
        return self.decisions.rule.get_state()

    @property
    def first(self) -> int:
        """The row index of the first decision."""
        return self.decisions.first_row

    @property
    def values(self) -> Floats:
        """The account value at each close from the first decision on."""
        return self.account_history.values

    @property
    def wealth(self) -> float:
        """The final account value divided by the initial value."""
        return float(self.values[-1] / self.values[0])

    @cached_property
    def curve(self) -> EquityCurve:
        return self.run.build_curve(self.first, self.values)

    @cached_property
    def equity(self) -> pd.Series[float]:
        """The account value by date, from the first decision on, as if it had no cash flows."""
        return pd.Series(self.values, self._dates, name="equity", copy=True)

    @cached_property
    def balance(self) -> pd.Series[float]:
        """The money in the account by date, with its deposits and withdrawals."""
        return pd.Series(self.account_history.balances, self._dates, name="balance", copy=True)

    @property
    def returns(self) -> pd.Series[float]:
        """The simple return of each bar after the first decision, net of costs."""
        return compute_returns(self.equity)

    @property
    def monthly_returns(self) -> pd.Series[float]:
        """The return of each calendar month, by its last day. The first and last may be partial."""
        return compute_monthly_returns(self.equity)

    @cached_property
    def regret(self) -> float | None:
        """The log wealth of `bcrp`, with the same bars, fill and costs, less that of the run."""
        best_run = self.run.build_baseline_run(BCRP, self.first)
        _, history = self._simulate_variation(best_run, is_same_rule=False)
        return compute_regret(self.wealth, history.values[-1] / history.values[0])

    @property
    def provenance(self) -> Provenance:
        """The version of btfolio, digests of the data and the code, and every parameter."""
        return build_provenance(self)

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The target weights by decision date; the realized weights if the decision was to hold."""
        targets, market, first_row = self.decisions.targets, self.run.market, self.first
        weights = targets.weights[first_row : len(market)] * self.run.limits.allocation
        is_holding = ~targets.rebalance[first_row : len(market)]
        is_holding[1:] |= targets.buy_and_hold
        is_holding |= self.account_history.balances == 0
        if is_holding.any():
            weights[is_holding] = self._realized_weights[is_holding]
        return pd.DataFrame(weights, self._dates.rename("decision_date"), market.assets, copy=False)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """One row per fill. `shares` and `value` are negative for a sale.

        With lots or per-share fees, `shares` and `price` are unadjusted, if the data allows.
        """
        fills, market = self._fills, self.run.market
        booking_delay = self.run.fill == "close" and (
            fills.is_direct_order is None or ~fills.is_direct_order
        )
        ratios = self.run.build_ledger().frictions.get_share_ratios(
            fills.rows - booking_delay, fills.assets
        )
        shares = fills.sizes * ratios
        is_integer = np.isclose(shares, shares.round(), rtol=1e-11, atol=0)  # within rounding error
        return pd.DataFrame(
            {
                "decision_date": market.times[fills.decisions],
                "fill_date": market.times[fills.rows - booking_delay],
                "asset": np.array(market.assets, dtype=object)[fills.assets],
                "shares": np.where(is_integer, shares.round(), shares),
                "price": fills.prices / ratios,
                "value": fills.sizes * fills.prices,
                "fee": fills.fees,
            }
        )

    @cached_property
    def profits(self) -> pd.Series[float]:
        """Each asset's profit or loss in currency units, net of fees, without any financing."""
        fills, market = self._fills, self.run.market
        last_row = self.first + (self.account_history.closing_offset or len(self.values) - 1)
        gains = fills.sizes * (market.last_closes[last_row, fills.assets] - fills.prices)
        profits = np.bincount(fills.assets, gains - fills.fees, market.asset_count)
        return pd.Series(profits, market.assets, name="profit")

    @cached_property
    def policy(self) -> pd.DataFrame | None:
        """A bond/stock learner's policy: the `value` of each `state` and `action`."""
        return extract_policy(self.decisions.rule.innermost)

    @property
    def sleeves(self) -> dict[str, float] | None:
        """Each sleeve's share of a blend, or of a learner on several stocks, at the last close."""
        return self.rule.get_shares() if isinstance(self.rule, Sleeves) else None

    @cached_property
    def measures(self) -> RunMeasures:
        """The performance measures that require no additional simulation."""
        return cast(
            RunMeasures, self.account_history.compute_measures(self.curve, self.rejected_orders)
        )

    @property
    def account_measures(self) -> MarginAndFlowMeasures:
        """The measures of margin and of cash flows, for a run that has either."""
        return {**self._margin_metrics, **self._flow_metrics}

    @cached_property
    def sensitivity(self) -> Sensitivity:
        traded, commission = self.account_history.traded.sum(), self.run.commission
        paid_bps = self.account_history.fees.sum() / traded / BASIS_POINT if traded else 0.0
        configured_bps = (
            commission.p.bps if isinstance(commission, ProportionalCommission) else None
        )
        bps = configured_bps or round(float(paid_bps), 1)
        is_repeatable = "stock" not in self.engine and not self.run.cerebro_requirement
        return Sensitivity(self.run, self.decisions, bps, self.wealth if is_repeatable else None)

    @property
    def break_even_bps(self) -> float | None:
        """The cost per side, in basis points, at which wealth crosses the benchmark's, or None."""
        return self.sensitivity.break_even.bps

    @cached_property
    def market_wealth(self) -> float | None:
        """The wealth of equal-weight buy-and-hold; None with a custom commission."""
        if self.run.costs.custom_schemes:
            return None
        return to_finite_or_none(self.sensitivity.simulate_market()[-1] / self.run.cash)

    @cached_property
    def wealth_at_10_bps(self) -> float | None:
        """The wealth with a cost of 10 basis points per side instead of the run's costs."""
        return to_finite_or_none(self.sensitivity.get_wealth_at_cost(10))

    @cached_property
    def wealth_one_bar_late(self) -> float | None:
        """The wealth with each trade delayed by one bar; None with a custom commission."""
        if self.run.costs.custom_schemes:
            return None
        return to_finite_or_none(self.sensitivity.simulate_delayed_wealth())

    @cached_property
    def market_test(self) -> MarketTestMeasures:
        """`alpha`, `beta`, `t`, `p` and `winning_ratio` against the cost-free benchmark."""
        values = self.sensitivity.simulate_cost_free_benchmark()[self._common_bars]
        return measures.compare_with_market(self._common_curve, values)

    @cached_property
    def benchmark_equity(self) -> pd.Series[float]:
        """The benchmark's account value, with the same dates, fill and costs."""
        return pd.Series(
            self.sensitivity.simulate_benchmark(), self._dates, name=self.run.benchmark.label
        )

    @cached_property
    def significance(self) -> SharpeDifference:
        values = self._benchmark_values[self._common_bars]
        return bootstrap_sharpe_difference(self._common_curve, values)

    @cached_property
    def against_benchmark(self) -> BenchmarkMeasures:
        """The benchmark's wealth, the Sharpe difference and its interval, and tracking measures."""
        values = self._benchmark_values
        return {
            "benchmark_wealth": self._comparison.benchmark_wealth,
            **self.significance.get_metrics(),
            **measures.compute_tracking(self._common_curve, values[self._common_bars]),
        }

    @cached_property
    def evidence(self) -> Evidence:
        """The benchmark comparison and the conditions that determine `verdict`."""
        run, fills = self.run, self.broker_fills
        # Without opens, the broker fills a strategy's direct market order at the deciding close.
        has_direct_orders = bool(
            fills and fills.is_direct_order is not None and fills.is_direct_order.any()
        )
        evidence = Evidence(
            self._comparison,
            hindsight=run.hindsight,
            has_costs=run.costs.describe_fees(run.market.bond) != "none",
            fills_after_decision=run.fill != "close"
            and not (has_direct_orders and _lacks_opens(run.prices)),
            has_total_return_benchmark=self._missing_income is None,
        )
        if not evidence.evaluate_conditions()["outperforms_benchmark"]:
            return evidence
        market, stressed, final_return = run.market, self, run.market.delisting_return
        if final_return is None:
            final_return = STRESS_DELISTING_RETURN
            if market.find_delistings(self.first, len(market)).any():
                stressed_run = run.with_delisting_return(final_return)
                stressed = Result(
                    stressed_run, *self._simulate_variation(stressed_run), engine=self.engine
                )
        return replace(
            evidence, stressed_comparison=stressed._compare_with_suspension_losses(final_return)
        )

    @property
    def outperforms_benchmark(self) -> bool:
        """Whether the run meets every condition for a claimed win."""
        return self.evidence.evaluate_conditions()["outperforms_benchmark"]

    @cached_property
    def floor_reference(self) -> pd.Series[float] | None:
        """The value of a blend's floor reference, starting at 1; None without a floor."""
        rule = self.decisions.rule
        if not isinstance(rule, FlooredSleeves) or rule.find_void_reason():
            return None
        values = rule.get_values()[:, 0]
        return pd.Series(values / values[0], self._dates, name=rule.reference)

    @property
    def floor_reference_wealth(self) -> float | None:
        """The last value of `floor_reference`."""
        return None if self.floor_reference is None else float(self.floor_reference.iloc[-1])

    @cached_property
    def size_figures(self) -> CapacityMeasures:
        """`large_orders` and `capacity`; empty without volumes, or with a custom commission."""
        if self.run.costs.custom_schemes or self.run.market.find_assets_without_volume():
            return {}
        large_order_share = compute_large_order_share(self.run, self._fills)
        return {"large_orders": large_order_share, "capacity": self.sensitivity.find_capacity()}

    @property
    def verdict(self) -> str:
        """Text that compares the return with the benchmark's, and claims a win or says why not."""
        return format_verdict(
            {
                **self.assumptions,
                **self.measures,
                **self.against_benchmark,
                **self._strategy_metrics,
                **self.account_measures,
                **self.evidence.evaluate_conditions(),
            }
        )

    @cached_property
    def _strategy_metrics(self) -> StrategyMeasures:
        """The summary fields that only some strategies and limits have."""
        metrics: StrategyMeasures = {"sleeves": self.sleeves} if self.sleeves else {}
        if not self.run.costs.custom_schemes:
            metrics |= cast(StrategyMeasures, compute_bond_stock_metrics(self.run, self.first))
        return metrics | cast(StrategyMeasures, self.rule_counts)

    @property
    def rule_counts(self) -> dict[str, int]:
        """The rule's counts of events in the summary, such as `turnover_conflicts`."""
        return self.decisions.rule.get_run_counts()

    @property
    def assumptions(self) -> Assumptions:
        """The strategy, data and settings of the run."""
        run, rate, bond = self.run, self.curve.risk_free_rate, self.run.prices.bond_rate
        return {
            "strategy": run.strategy.get_label(),
            "hindsight": run.hindsight,
            "params": {key: to_json_value(value) for key, value in run.params.items()},
            "data": run.prices.source,
            "currency": run.prices.currency,
            "assets": run.market.asset_count,
            "members": run.market.members.source if run.market.members else None,
            "start": format_timestamp(self.curve.times[0]),
            "end": format_timestamp(self.curve.times[-1]),
            "nominal_dates": run.prices.nominal_dates,
            "fill": run.fill,
            "costs": run.costs.describe_fees(run.market.bond),
            "cash": run.cash,
            "cash_rate": describe_rate(run.market.cash_rate),
            "mean_cash_rate": self._compute_mean_rate(run.market.cash_rate),
            "mean_bond_rate": self._compute_mean_rate(
                bond if isinstance(bond, RateSeries) else None
            ),
            "risk_free_source": str(rate) if isinstance(rate, RateSeries) else None,
            "delisting_return": run.market.delisting_return,
            **describe_terms(run, self.curve.times),
            "benchmark": run.benchmark.label,
            "engine": self.engine,
        }

    def _compute_mean_rate(self, rate: Rate | None) -> float | None:
        return None if rate is None else compute_mean_rate(rate, self.curve.times)

    @property
    def notes(self) -> list[str]:
        """Caveats about the data and this run."""
        run, reason = self.run, measures.compute_sharpe(self.curve)["reason"]
        has_warm_up = self.first and (run.trade_from is None or self._dates[0] >= run.trade_from)
        run_notes = [
            *run.market.get_notes(self.first),
            describe_closing(run, self.account_history, self.first),
            *self._describe_holdings(),
            *self._describe_rates(),
            self._missing_income,
            (skipped_count := int((~self._common_bars).sum()))
            and f"Measures against {run.benchmark} leave out {format_count(skipped_count, 'bar')} "
            "on which only one of the two has a price.",
            has_warm_up
            and f"The first decision is on {format_timestamp(self._dates[0])}. The bars before "
            "it are warm-up, and count for neither the strategy nor the benchmark.",
            run.hindsight and "This benchmark sees the future; it cannot be traded.",
            *self.decisions.rule.get_run_notes(),
            *run.get_notes(),
            self._describe_share_counts(),
            self._describe_floor_reference(),
            describe_uninvested(self.account_history.uninvested),
            reason and f"There is no Sharpe ratio: {reason}.",
        ]
        return [*run.prices.notes, *(str(note) for note in run_notes if note)]

    def summary(self, *, exhaustive: bool = False) -> Summary:
        """Return the assumptions, measures and sensitivities as a dict, with None if undefined.

        Args:
            exhaustive: Search for the break-even cost and the capacity even if each step reruns
                the rule on 3 million prices or more, or retrains `eiie`.
        """
        sensitivity = self.sensitivity
        is_searched = exhaustive or not sensitivity.is_search_slow
        break_even = sensitivity.break_even if is_searched else sensitivity.sampled_break_even
        ranges = break_even.ranges
        capacity_metrics: CapacityMeasures = self.size_figures if is_searched else {}
        return {
            "verdict": self.verdict,
            **self.assumptions,
            **self.measures,
            "market_wealth": self.market_wealth,
            **self.against_benchmark,
            **self.evidence.evaluate_conditions(),
            **self._holdings_metrics,
            **self.account_measures,
            "floor_reference_wealth": self.floor_reference_wealth,
            **capacity_metrics,
            "wealth_at_10_bps": self.wealth_at_10_bps,
            "wealth_one_bar_late": self.wealth_one_bar_late,
            "break_even_bps": break_even.bps,
            "break_even_searched": is_searched,
            "ahead_bps_ranges": ranges,
            "max_tested_bps": break_even.max_tested_bps,
            "ties_at_every_rate": break_even.is_tie,
            "trades_depend_on_costs": not sensitivity.is_smooth,
            "beats_market_for_free": bool(ranges) and ranges[0][0] == 0,
            "wins_at_some_rate": bool(ranges),
            "cost_aware": self.decisions.rule.needs.costs and not self.decisions.reusable,
            **self.market_test,
            "notes": self.notes + [SKIPPED_SEARCH_NOTE] * (not is_searched),
            "provenance": self.provenance,
            **self._strategy_metrics,
        }

    @atomic_writes()
    def save(self, folder: str | Path) -> None:
        """Write equity.csv, weights.csv and trades.csv to the directory `folder`.

        With cash flows, equity.csv also has the balance. If one write fails, no file is written.
        Raises `SettingError` if a path is not writable or is an input of the run.
        """
        check_output_directory(folder := Path(folder), self.run.inputs)
        equity = self.equity.to_frame()
        write_csv(
            equity.join(self.balance) if self._flow_metrics else equity, folder / "equity.csv"
        )
        write_csv(self.weights, folder / "weights.csv")
        write_csv(self.trades, folder / "trades.csv", index=False)

    def report(self, path: str | Path, seeds: pd.DataFrame | None = None) -> None:
        """Write a self-contained HTML report to `path`.

        `seeds` is an optional table from `run_seeds`, whose quantiles the report then shows. Raises
        `SettingError` if `path` is not writable or is an input of the run.
        """
        check_writable(path, inputs=self.run.inputs)
        write_page(path, build_run_page(self, seeds), build_run_charts(self, seeds))

    def plot(self) -> Figure:
        """Return a Plotly figure of the wealth of the run and its benchmarks."""
        chart = build_wealth_chart(self)
        return Figure(chart.figure).update_layout(title=chart.title, margin_t=80)

    def truncate_at_depletion(self) -> Result:
        """Return this result up to the close at which withdrawals depleted the account."""
        history = self.account_history
        if not history.is_depleted or (offset := history.closing_offset) is None:
            return self
        run = self.run.with_last_row(self.first + offset)
        return replace(self, run=run, account_history=history.slice_bars(0, offset))

    def _describe_share_counts(self) -> str | None:
        run, traded = self.run, self.account_history.traded.sum()
        if not (run.costs.counts_shares or run.limits.lots.any()) or not traded:
            return None
        paid_bps = self.account_history.fees.sum() / traded / BASIS_POINT
        cost_note = f" Costs came to {paid_bps:.3g} bp a side."
        if not (adjusted_only_assets := run.prices.without_as_traded()):
            return "Shares are counted as they were traded." + cost_note * run.costs.counts_shares
        return (
            f"The data gives no splits for {format_truncated_list(adjusted_only_assets)}, so "
            "adjusted shares are counted, which before a split are too many."
            + f"{cost_note} If that is not what you would pay, use --cost-bps."
            * run.costs.counts_shares
        )

    @cached_property
    def _fills(self) -> Fills:
        return self.broker_fills or self.run.book_trades(self.decisions).get_fills()

    @cached_property
    def _realized_weights(self) -> Floats:
        """The realized weights at each close from the first decision on."""
        market, values = self.run.market, self.account_history.balances
        if self.broker_fills:
            weights = accumulate_fills(self.broker_fills, self.first, market)
        else:
            weights = self.run.book_trades(self.decisions).get_holdings(self.first)
        weights *= market.last_closes[self.first : len(market)]
        weights /= np.where(values > 0, values, np.inf)[:, None]
        return weights if self.run.limits.allow_short else np.maximum(weights, 0.0, out=weights)

    @cached_property
    def _margin_metrics(self) -> MarginMeasures:
        if not self.run.config.uses_margin:
            return {}
        return measure_margin(self.run, self.account_history, self.first, self._realized_weights)

    @cached_property
    def _flow_metrics(self) -> FlowMeasures:
        if self.run.config.cash_flows is None and not self.account_history.flows.any():
            return {}
        return measure_flows(self.run, self.account_history, self.first)

    @cached_property
    def _holdings_metrics(self) -> HoldingsMeasures:
        return measure_holdings(self._realized_weights, self.first, self.run.market)

    @cached_property
    def _common_bars(self) -> Flags:
        market, weights = self.run.market, self.decisions.targets.weights
        return self.run.benchmark.find_common_bars(market, slice(self.first, len(market)), weights)

    @cached_property
    def _common_curve(self) -> EquityCurve:
        return self.curve.select(self._common_bars)

    @property
    def _benchmark_values(self) -> Floats:
        return np.asarray(self.benchmark_equity, np.float64)

    @cached_property
    def _comparison(self) -> Comparison:
        values = self._benchmark_values
        return Comparison(self.wealth, float(values[-1] / values[0]), self.significance)

    @cached_property
    def _missing_income(self) -> str | None:
        rows = self.first + np.flatnonzero(self._common_bars)
        return self.run.benchmark.find_missing_income(
            self.run.market, rows, self.measures["risk_free_rate"]
        )

    def _compare_with_suspension_losses(self, final_return: float) -> Comparison:
        """Return the comparison after applying `final_return` to the suspended final positions."""
        is_suspended = self.run.market.find_suspended_assets()
        if not is_suspended.any():
            return self._comparison
        weights = np.zeros(len(self.values))
        weights[-1] = self._realized_weights[-1, is_suspended].sum()
        rows = np.append(self._common_bars[:-1], True)
        curve = apply_delisting_return(self.curve, weights, final_return)
        values, benchmark = curve.values, self._benchmark_values
        return self._comparison._replace(
            wealth=float(values[-1] / values[0]),
            significance=bootstrap_sharpe_difference(curve.select(rows), benchmark[rows]),
        )

    def _simulate_variation(
        self, run: Run, is_same_rule: bool = True
    ) -> tuple[Decisions, AccountHistory]:
        """Simulate `run`, a variation of this run, in Cerebro if it has a custom commission."""
        with progress.use_display(None):
            if run.costs.custom_schemes:
                return run.run_in_cerebro(PortfolioBroker, suppress_output=True)[:2]
            return run.simulate(
                self.decisions if is_same_rule and not run.cerebro_requirement else None
            )

    def _describe_rates(self) -> list[str]:
        rates = *self.run.account_rates, self.run.config.margin_rate, self.curve.risk_free_rate
        series = (rate for rate in rates if isinstance(rate, RateSeries))
        notes = (note for rate in series for note in rate.describe_extension(self.curve.times))
        return list(dict.fromkeys(notes))

    def _describe_holdings(self) -> list[str]:
        notes, market, max_weight = [], self.run.market, self.run.config.constraints.largest_cap
        if market.irregular[self.first : len(market)].any() and self.delisted_weight > 1e-9:
            notes.append(
                f"The positions cashed out at delistings add up to {self.delisted_weight:.0%} of "
                "the account."
                + " Where the data states no final return, --delisting-return -0.3 sets one."
                * (market.delisting_return is None)
            )
        if max_weight and self.max_realized_weight > MAX_WEIGHT_NOTE_RATIO * max_weight:
            notes.append(
                f"The cap of {100 * max_weight:g}% applies to targets. Prices moved a holding to "
                f"{self.max_realized_weight:.1%} before it was rebalanced."
            )
        return notes

    def _describe_floor_reference(self) -> str | None:
        wealth = self.floor_reference_wealth
        if wealth is None or math.isclose(wealth, self.benchmark_wealth, rel_tol=1e-6):
            return None
        return (
            f"The floor is not measured against the benchmark. Its reference ended with a wealth "
            f"of {format_multiple(wealth)}, and the benchmark with "
            f"{format_multiple(self.benchmark_wealth)}."
        )

    @property
    def _dates(self) -> pd.DatetimeIndex:
        return self.run.prices.dates[self.first :]


def _lacks_opens(prices: Prices) -> bool:
    return prices.open is None or bool((prices.open.isna() & prices.close.notna()).any(axis=None))


def check_output_directory(output_directory: str | Path, inputs: Sequence[Path]) -> None:
    """Raise `SettingError` unless every file of `Result.save` is writable and not in `inputs`."""
    check_writable(output_directory, is_directory=True, inputs=inputs)
    for name in ("equity.csv", "weights.csv", "trades.csv"):
        check_writable(Path(output_directory, name), inputs=inputs)


def is_table_setting(value: object) -> TypeGuard[Sized]:
    """Return whether a setting's `value` is a DataFrame, or a Series by date."""
    if isinstance(value, pd.Series):
        return isinstance(value.index, pd.DatetimeIndex | pd.PeriodIndex)
    return isinstance(value, pd.DataFrame)


def to_json_value(value: object) -> JsonValue:
    """Convert a setting's `value` to a JSON-serializable value."""
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if is_table_setting(value):
        return f"a table of {len(value):,} rows"
    if isinstance(value, Mapping | pd.Series):
        return ",".join(f"{key}:{to_json_value(item)}" for key, item in value.items())
    if isinstance(value, np.number | np.bool_):
        return cast(float, value.item())
    return value if isinstance(value, bool | int | float | list | None) else format_object(value)
