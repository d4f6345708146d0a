"""The single-screen terminal summary of a run."""

from collections.abc import Mapping
from typing import Any

from ..formats import (
    MARKET_LABEL,
    format_account_rows,
    format_assumptions,
    format_break_even,
    format_capacity,
    format_count,
    format_decimal,
    format_label,
    format_multiple,
    format_percent,
    format_risk_free_rate,
    format_sleeve_shares,
)
from .page import format_cells, get_column_headers
from .text import format_labelled_rows, format_table, wrap_sentences

type Run = Mapping[str, Any]

COLUMNS = ("wealth", "annual_return", "cagr", "volatility", "sharpe", "max_drawdown")
MIN_DISPLAYED_P_VALUE = 1e-4


def describe_run(run: Run) -> list[str]:
    """Format `run` as terminal lines. It is `Result.summary()`, plus `seeds` for several seeds."""
    assumptions = format_assumptions(run)
    assumptions["Strategy"] += f" ({run['engine']})"
    if "training_periods" in run:
        assumptions["Data"] += f", first {format_count(run['training_periods'], 'period')} to train"
    risk_free_rate = assumptions.pop("Risk-free rate")
    if "beside" in run:
        assumptions["Data"] += f"; risk-free rate {risk_free_rate}"
        at_10_bps, one_bar_late = (
            format_multiple(run[k]) for k in ("wealth_at_10_bps", "wealth_one_bar_late")
        )
        sensitivity_rows = [
            (
                "Wealth when rerun",
                f"{at_10_bps} at 10 bp a side, {one_bar_late} trading one bar late",
            ),
            ("Break-even cost", ": ".join(format_break_even(run))),
        ]
        sections = [
            _format_baseline_table(run)
            + format_labelled_rows([*sensitivity_rows, *_build_detail_rows(run)])
        ]
    else:
        sections = [
            format_labelled_rows(_build_wealth_rows(run)),
            format_labelled_rows([*_build_risk_rows(run), *_build_detail_rows(run)]),
        ]
        if "seeds" in run:
            sections.append(_format_metrics_table(_build_seed_rows(run)))
    sections.insert(0, format_labelled_rows(assumptions.items()))
    return [*wrap_sentences(run["verdict"]), *(line for lines in sections for line in ["", *lines])]


def describe_notes(notes: list[str]) -> list[str]:
    return (
        ["", *format_labelled_rows((("Note", note) for note in notes), indent=6)] if notes else []
    )


def _format_baseline_table(run: Run) -> list[str]:
    def build_row(name: str, metrics: Run) -> tuple[str, Run]:
        return format_label(name, metrics["hindsight"]), metrics

    baseline_rows = (
        build_row(name, baseline)
        for name, baseline in run["beside"].items()
        if name != run["strategy"]
    )
    return _format_metrics_table(
        [build_row(run["strategy"], run), *_build_seed_rows(run, "  "), *baseline_rows]
    )


def _build_seed_rows(run: Run, indent: str = "") -> list[tuple[str, Run]]:
    if not (seeds := run.get("seeds")):
        return []
    median = f"median of {format_count(seeds['count'], 'seed')}"
    labels = {"median": median, "p5": "5th percentile", "p95": "95th percentile"}
    return [(indent + label, seeds[key]) for key, label in labels.items()]


def _format_metrics_table(rows: list[tuple[str, Run]]) -> list[str]:
    lines = ([label, *format_cells(metrics, COLUMNS)] for label, metrics in rows)
    return format_table([" " * 22, *get_column_headers(COLUMNS)], lines)


def _build_wealth_rows(run: Run) -> list[tuple[str, str]]:
    titles = "  at 10 bp a side", "  trading one bar late", "  break-even cost"
    market = f"{format_multiple(run['market_wealth'])} ({MARKET_LABEL})"
    benchmark = f"{format_multiple(run['benchmark_wealth'])} ({run['benchmark']})"
    references = [("  benchmark", market)]
    if run["benchmark"] != "market":
        references = [("  benchmark", benchmark), ("  market", market)]
    return [
        ("Wealth", f"{format_multiple(run['wealth'])} times the starting {run['cash']:,.0f}"),
        *references,
        *zip(titles, _format_sensitivities(run), strict=True),
    ]


def _format_sensitivities(run: Run) -> list[str]:
    return [
        format_multiple(run["wealth_at_10_bps"])
        + ", deciding anew for that cost" * run["cost_aware"],
        format_multiple(run["wealth_one_bar_late"]),
        ": ".join(format_break_even(run)),
    ]


def _build_risk_rows(run: Run) -> list[tuple[str, str]]:
    mean, cagr, volatility, drawdown, weight = (
        format_percent(run[key])
        for key in ("annual_return", "cagr", "volatility", "max_drawdown", "max_realized_weight")
    )
    sharpe = f"{format_decimal(run['sharpe'])} at a risk-free rate of {format_risk_free_rate(run)}"
    other_ratios = (
        f"Sortino {format_decimal(run['sortino'])}, Calmar {format_decimal(run['calmar'])}"
    )
    return [
        ("Annual return", f"{cagr} CAGR, {mean} arithmetic mean"),
        ("Risk", f"{volatility} volatility, {drawdown} maximum drawdown, {weight} largest weight"),
        ("Sharpe ratio", f"{sharpe}; {other_ratios}"),
    ]


def _build_detail_rows(run: Run) -> list[tuple[str, str]]:
    turnover = f"{format_decimal(run['turnover'], 1)} times the account a year"
    if run["costs_paid"]:
        turnover += f", which costs {format_percent(run['cost_drag'], 2)} a year"
        turnover += " with financing" * bool(run.get("financing_costs"))
    rows = [("Two-way turnover", turnover), ("Against the benchmark", _format_regression(run))]
    if "beside" not in run:  # with the baseline table, this row would exceed one screen
        error = format_percent(run["tracking_error"])
        ratio = format_decimal(run["information_ratio"])
        hit_rate_text = f"hit rate {format_percent(run['winning_ratio'], 0)} of bars"
        rows.append(
            ("  tracking error", f"{error} a year, information ratio {ratio}, {hit_rate_text}")
        )
    if "capacity" in run:
        rows.append(
            (
                "Large orders",
                f"{format_percent(run['large_orders'])} are over a tenth of a bar's volume",
            )
        )
        rows.append(("Capacity", ": ".join(format_capacity(run))))
    rows += [(label, f"{value} {detail}") for label, value, detail in format_account_rows(run)]
    if "sleeves" in run:
        rows.append(("Sleeves at the end", format_sleeve_shares(run["sleeves"])))
    if run["rejected_orders"]:
        rows.append(("Refused orders", str(run["rejected_orders"])))
    return rows


def _format_regression(run: Run) -> str:
    test = ""
    if (p := run["p"]) is not None:
        p_text = (
            f"< {MIN_DISPLAYED_P_VALUE:g}"
            if p < MIN_DISPLAYED_P_VALUE
            else f"= {format_decimal(p, 4)}"
        )
        test = f" (t = {format_decimal(run['t'])}, one-sided p {p_text})"
    return (
        f"annual alpha {format_percent(run['annual_alpha'])}{test}, beta "
        f"{format_decimal(run['beta'])}"
    )
