"""The page and charts of a single run's report."""

import numpy as np
import pandas as pd

from ..backtrader_adapter.commission import NO_COMMISSION
from ..compiled import Floats
from ..core.sleeves import Sleeves
from ..formats import (
    format_account_rows,
    format_assumptions,
    format_break_even,
    format_capacity,
    format_count,
    format_decimal,
    format_multiple,
    format_percent,
    format_returns,
    format_wealths,
    get_benchmark_label,
)
from ..reports import breakdown_charts, cost_chart, time_charts
from ..reports.charts import Chart, Line
from ..reports.page import KeyFigure, Page, Table, format_cells, get_column_headers
from ..reports.verdict import format_sharpe_difference
from ..strategies import CRP
from .policy import build_policy_table
lazy from .engines import run_fastest
lazy from .result import Result
lazy from .seeds import QUANTILES, summarize_with_seeds

SEED_COLUMNS = ("wealth", "cagr", "sharpe", "max_drawdown", "turnover")
SEED_ROWS = {"median": "Median", "p5": "5th percentile", "p95": "95th percentile"}


def build_run_page(result: Result, seeds: pd.DataFrame | None = None) -> Page:
    summary = summarize_with_seeds(result, seeds, exhaustive=True)  # as the charts are
    benchmark_label = get_benchmark_label(summary)
    keys = "wealth", "benchmark_wealth", "wealth_at_10_bps", "wealth_one_bar_late"
    wealth_text, benchmark_text, at_10_bps_text, delayed_text = format_wealths(
        *(summary[key] for key in keys)
    )
    key_figures = [
        KeyFigure("This run", wealth_text, f"from {summary['cash']:,.0f}"),
        KeyFigure("Its benchmark", benchmark_text, benchmark_label),
        KeyFigure("Sharpe difference", *format_sharpe_difference(summary)),
        KeyFigure("At 10 bp a side", at_10_bps_text, "in place of these costs"),
        KeyFigure("One bar late", delayed_text, "with each trade delayed"),
        KeyFigure("Break-even cost", *format_break_even(summary)),
        KeyFigure(
            "CAGR",
            format_percent(summary["cagr"]),
            f"mean {format_percent(summary['annual_return'])} a year",
        ),
        KeyFigure(
            "Sharpe ratio",
            format_decimal(summary["sharpe"]),
            f"annual alpha {format_percent(summary['annual_alpha'])}, beta "
            f"{format_decimal(summary['beta'])}",
        ),
        KeyFigure(
            "Maximum drawdown",
            format_percent(summary["max_drawdown"]),
            f"volatility {format_percent(summary['volatility'])}",
        ),
        KeyFigure(
            "Two-way turnover",
            format_decimal(summary["turnover"], 1),
            "times the account a year; largest weight "
            f"{format_percent(summary['max_realized_weight'])}",
        ),
    ]
    key_figures += [KeyFigure(*row) for row in format_account_rows(summary)]
    if "capacity" in summary:
        key_figures.append(KeyFigure("Capacity", *format_capacity(summary)))
    title = f"{result.label} on {summary['data']}"
    tables = [] if result.policy is None else [build_policy_table(result.policy)]
    if isinstance(rule := result.rule, Sleeves):
        rows = [
            [
                sleeve.name,
                format_percent(sleeve.share),
                format_percent(summary["sleeves"][sleeve.name]),
            ]
            for sleeve in rule.sleeves
        ]
        caption = "Their shares of the account. No money moves between them."
        tables.insert(0, Table("Sleeves", ["Sleeve", "At the start", "At the end"], rows, caption))
    verdict = summary["verdict"]
    if seed_quantiles := summary.get("seeds"):
        median, low, high = (seed_quantiles[key]["wealth"] for key in SEED_ROWS)
        subject = f"The median of {format_count(seed_quantiles['count'], 'seed')}"
        verdict = (
            f"{format_returns(subject, median, benchmark_label, summary['benchmark_wealth'])}. "
            "Nine in ten ended with a wealth of "
            f"{format_multiple(low)} to {format_multiple(high)}. The rest of this page is "
            f"seed {seed_quantiles['first']}. {verdict}"
        )
        rows = [
            [label, *format_cells(seed_quantiles[key], SEED_COLUMNS)]
            for key, label in SEED_ROWS.items()
        ]
        caption = "Each figure is ranked on its own."
        tables.insert(
            0, Table("Over the seeds", ["", *get_column_headers(SEED_COLUMNS)], rows, caption)
        )
    return Page(title, format_assumptions(summary), key_figures, tables, summary["notes"], verdict)


def build_run_charts(result: Result, seeds: pd.DataFrame | None = None) -> list[Chart]:
    """Build a run's charts. The first three are wealth, drawdown and wealth against cost."""
    lines, sensitivity = build_comparison_lines(result), result.sensitivity
    strategy_line, benchmark_line = lines[:2]
    rates = cost_chart.choose_cost_rates(result.break_even_bps, sensitivity.get_wealth_at_cost)
    by_cost = [
        strategy_line._replace(
            values=cost_chart.compute_wealth_by_cost(sensitivity.get_wealth_at_cost, rates)
        ),
        benchmark_line._replace(
            name=result.run.benchmark.display_name,
            values=cost_chart.compute_wealth_by_cost(
                sensitivity.get_benchmark_wealth_at_cost, rates
            ),
        ),
    ]
    history = result.account_history
    turnover = to_chart_series(result, np.append(history.traded / history.capital, 0.0)).iloc[:-1]
    charts = [
        time_charts.build_wealth_chart(
            lines + ([] if seeds is None else _build_seed_quantile_lines(result, seeds))
        ),
        time_charts.build_drawdown_chart(lines[:2]),
        cost_chart.build_cost_chart(by_cost, result.break_even_bps),
        time_charts.build_rolling_excess_return_chart(
            strategy_line.values, benchmark_line.values, result.curve.periods_per_year
        ),
        time_charts.build_yearly_returns_chart(lines[:2]),
        breakdown_charts.build_profit_chart(result.profits),
        time_charts.build_turnover_chart(turnover),
    ]
    if result.final_balance is not None:
        paid_in = np.cumsum(np.append(history.balances[0], history.flows))
        series = (to_chart_series(result, values) for values in (history.balances, paid_in))
        charts.append(time_charts.build_balance_chart(*series))
    if result.run.config.uses_margin:
        weights = result.weights.set_axis(strategy_line.values.index)
        charts.append(time_charts.build_exposure_chart(weights))
    if result.size_figures:
        sizes = pd.Index(breakdown_charts.choose_account_sizes(result.run.cash, result.capacity))
        wealths = pd.DataFrame(
            map(sensitivity.get_wealths_at_size, sizes), sizes.rename("Starting value")
        )
        by_size = [
            line._replace(values=wealths[i])
            for i, line in enumerate((strategy_line, benchmark_line))
        ]
        charts.append(breakdown_charts.build_account_size_chart(by_size, result.capacity))
    if isinstance(rule := result.rule, Sleeves):
        values = rule.get_values()[-len(strategy_line.values) :]
        names = [sleeve.name for sleeve in rule.sleeves]
        index = strategy_line.values.index[-len(values) :]
        charts.append(
            time_charts.build_sleeves_chart(
                pd.DataFrame(values / values.sum(axis=1)[:, None], index, names)
            )
        )
    return [
        *charts,
        time_charts.build_weights_chart(result.weights.set_axis(strategy_line.values.index)),
    ]


def _build_seed_quantile_lines(result: Result, seeds: pd.DataFrame) -> list[Line]:
    lines = []
    for key, label in SEED_ROWS.items():
        quantile = float(seeds["wealth"].quantile(QUANTILES[key]))
        seed = int(seeds.index.to_numpy()[(seeds["wealth"] - quantile).abs().argmin()])
        rerun = run_fastest(result.run.with_params(seed=seed))
        lines.append(build_equity_line(rerun, f"{label.lower()} (seed {seed})"))
    return lines


def build_wealth_chart(result: Result) -> Chart:
    return time_charts.build_wealth_chart(build_comparison_lines(result))


def to_chart_series(result: Result, values: Floats) -> pd.Series:
    """Index `values`, one per bar of `result`, by date, or by bar number if dates are nominal."""
    series = pd.Series(values, result.equity.index)
    return time_charts.index_by_bar(series) if result.run.prices.nominal_dates else series


def build_equity_line(result: Result, name: str | None = None) -> Line:
    hindsight = result.run.hindsight
    return Line(name or result.label, to_chart_series(result, result.values), hindsight=hindsight)


def build_comparison_lines(result: Result) -> list[Line]:
    run, label_suffix = result.run, ""
    if run.costs.custom_schemes:  # only Cerebro can price such a scheme
        run, label_suffix = run.with_commission(NO_COMMISSION), ", free of costs"
    benchmarks = {
        f"{run.benchmark.display_name}{label_suffix}": np.asarray(
            result.benchmark_equity, np.float64
        )
    }
    if run.market.bond is not None:
        benchmarks["bond"] = run.market.last_closes[-len(result.values) :, run.market.bond]
    elif len(run.market.assets) > 1 and "crp" not in (result.label, run.benchmark.label):
        rebalanced = run.build_baseline_run(CRP, result.first).simulate()[1]
        benchmarks[f"equal weights, rebalanced{label_suffix}"] = rebalanced.values
    if (reference := result.floor_reference) is not None and not np.allclose(
        reference * run.cash, result.benchmark_equity
    ):
        benchmarks[f"floor reference: {reference.name}"] = np.asarray(reference, np.float64)
    benchmark_lines = (
        Line(name, to_chart_series(result, values), benchmark=True)
        for name, values in benchmarks.items()
    )
    return [build_equity_line(result), *benchmark_lines]
