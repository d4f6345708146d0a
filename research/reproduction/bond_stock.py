"""Table 1 and Figures 1 to 3 of the bond/stock paper."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...core.interest import compute_mean_rate
from ...core.prices import BOND
from ...feeds import load_prices
from ...formats import (
    format_assumptions,
    format_decimal,
    format_label,
    format_multiple,
    format_percent,
)
from ...reports import time_charts
from ...reports.charts import Chart, Line, build_vertical_line
from ...reports.page import Page, Table
from ...strategies import BuyAndHold
from .. import parallel
from ..engines import run_on_arrays
from ..grid import Settings
from ..result import Result
from ..run import Run
from ..run_report import build_equity_line
from ..seeds import compute_seed_quantiles, measure_seeds
from ..study import Row
from .published import BOND_STOCK, BOND_STOCK_MEASURES
from .rows import Reproduction, build_curve_table, build_row

DEFAULT_SEED_COUNT = 300
RANDOM_LEARNERS: dict[str, tuple[str, Settings]] = {
    "model-based update=taken": ("model-based", {"update": "taken"}),
    "q-learning": ("q-learning", {}),
    "linear-q": ("linear-q", {}),
    "neural-q": ("neural-q", {}),
}
FULL_ONLY_LEARNERS = ("linear-q", "neural-q")
MEASURES = (*BOND_STOCK_MEASURES, "wealth")
NOTES = (
    "The paper used Walmart's closes without dividends; the bundled wmt includes them.",
    "model-based credits both actions on each bar. update=taken is the paper's text.",
    "The oracle follows the paper's text, which cannot give the paper's row: a volatility of 4.4% "
    "would mean almost never holding the stock.",
)


@dataclass(frozen=True)
class _Outcome:
    result: Result
    """The result to chart. For a random learner, that of the seed with the median wealth."""
    metrics: dict[str, float | None]


def reproduce_bond_stock(
    prices: Any, options: Settings, full: bool, seeds: int | None, workers: int | None
) -> Reproduction:
    seed_count = seeds or DEFAULT_SEED_COUNT
    loaded_prices = load_prices("wmt" if prices is None else prices)
    base_run = Run.from_options("model-based", loaded_prices, **options)
    stock = next(name for name in base_run.prices.assets if name != BOND)
    runs = {
        "bond": Run.from_options("bond", loaded_prices, **options),
        "stock": base_run.build_baseline_run(BuyAndHold, base_run.find_first_decision_row()),
        "model-based": base_run,
        **{
            name: Run.from_options(strategy, loaded_prices, **options, **params)
            for name, (strategy, params) in RANDOM_LEARNERS.items()
            if full or name not in FULL_ONLY_LEARNERS
        },
        "oracle": Run.from_options("oracle", loaded_prices, **options),
    }

    def measure_run(name: str) -> _Outcome:
        return (
            _measure_over_seeds(runs[name], seed_count)
            if name in RANDOM_LEARNERS
            else _measure_single_run(runs[name])
        )

    measured = parallel.map_parallel("Reproducing", measure_run, list(runs), workers)
    outcomes = dict(zip(runs, measured, strict=True))
    rows = []
    for name, outcome in outcomes.items():
        published_values = dict(zip(BOND_STOCK_MEASURES, BOND_STOCK.get(name, ()), strict=False))
        for key, value in outcome.metrics.items():
            rows.append(
                build_row(
                    "table 1", loaded_prices.source, name, key, value, published_values.get(key)
                )
            )
    lines = {name: build_equity_line(outcome.result, name) for name, outcome in outcomes.items()}
    result = outcomes["model-based"].result
    return Reproduction(
        rows,
        _build_page(rows, result, seed_count),
        lambda: _build_charts(base_run, stock, lines),
        lambda: build_curve_table((loaded_prices.source, line) for line in lines.values()),
    )


def _measure_single_run(run: Run) -> _Outcome:
    result = run_on_arrays(run)
    measures: Mapping[str, Any] = result.measures
    return _Outcome(result, {key: measures[key] for key in MEASURES})


def _measure_over_seeds(run: Run, seed_count: int) -> _Outcome:
    seed_table = measure_seeds(run_on_arrays(run), seed_count, workers=1)
    quantiles = compute_seed_quantiles(seed_table)
    metrics = {
        key + suffix: quantiles[level][key]
        for key in MEASURES
        for level, suffix in (("median", ""), ("p5", "_p5"), ("p95", "_p95"))
    }
    median_seed = int(seed_table.wealth.sort_values(kind="stable").index[seed_count // 2])
    return _Outcome(run_on_arrays(run.with_params(seed=median_seed)), metrics)


def _build_page(rows: list[Row], result: Result, seed_count: int) -> Page:
    rows_by_key = {(row["strategy"], row["measure"]): row for row in rows}
    formatters = dict(
        zip(
            MEASURES, (format_percent, format_percent, format_decimal, format_multiple), strict=True
        )
    )
    lines, ranges = [], []
    for name in dict.fromkeys(row["strategy"] for row in rows):
        line = [format_label(name, name == "oracle")]
        for key, format_value in formatters.items():
            computed = rows_by_key[name, key]["ours"]
            published = rows_by_key[name, key]["published"]
            line.append(format_value(computed))
            if key in BOND_STOCK_MEASURES:
                line.append("" if published is None else format_value(published))
        lines.append(line)
        if name in RANDOM_LEARNERS:
            spans = (
                " to ".join(
                    format_value(rows_by_key[name, key + suffix]["ours"])
                    for suffix in ("_p5", "_p95")
                )
                for key, format_value in formatters.items()
            )
            ranges.append([name, *spans])
    header = ["", "Return", "paper", "Volatility", "paper", "Sharpe", "paper", "Wealth"]
    tables = [
        Table(
            "Table 1", header, lines, f"A random learner shows its median over {seed_count} seeds."
        ),
        Table("From the 5th to the 95th percentile of seeds", ["", *header[1::2]], ranges),
    ]
    assumptions = format_assumptions({**result.assumptions, **result.measures})
    del assumptions["Strategy"]
    assumptions["Bond"] = (
        format_percent(compute_mean_rate(result.run.prices.bond_rate or 0.0, result.curve.times))
        + " a year"
    )
    notes = [*result.run.prices.notes, *NOTES]
    return Page("The bond/stock paper, reproduced", assumptions, (), tables, notes)


def _build_charts(run: Run, stock: str, lines: dict[str, Line]) -> list[Chart]:
    closes = run.prices.close.dropna()
    full_history_lines = [Line("stock", closes[stock], benchmark=True), Line("bond", closes[BOND])]
    asset_chart = time_charts.build_wealth_chart(
        full_history_lines, "Figure 1: the bond and the stock, in training and in trading"
    )
    asset_chart.figure["layout"]["shapes"] = [
        build_vertical_line(str(run.trade_from), "trading starts", "left")
    ]
    baseline_lines = [
        lines["bond"],
        lines["stock"]._replace(benchmark=True),
        lines["oracle"]._replace(name="oracle (hindsight)"),
    ]
    q_learning_line = lines["q-learning"]._replace(name="q-learning, median seed")
    return [
        asset_chart,
        time_charts.build_wealth_chart(
            [lines["model-based"], *baseline_lines], "Figure 2: the first model"
        ),
        time_charts.build_wealth_chart(
            [q_learning_line, *baseline_lines], "Figure 3: the second model"
        ),
    ]
