"""The page and charts of the CWMR reproduction."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from ...formats import format_decimal, format_label, format_multiple
from ...reports import cost_chart, time_charts
from ...reports.charts import Chart, Line, build_line_figure, build_log_axis
from ...reports.page import KeyFigure, Page, Table
from ...strategies import registered
from ..study import Row

MISSING_DATASETS_NOTE = (
    "The paper's STI and four-asset MSCI sets are not available, so they are left out. The "
    "bundled msci is another set, of 24 indices."
)
BREAK_EVEN_CAPTION = (
    "The paper gives no table. It quotes round trips: above 0.6% (30 bp a side) on most sets, "
    "and about 0.2% (10 bp a side) on nyse-n."
)
SHOWN_EPS, SHOWN_RATES = (0, -0.05, -0.1, -0.2, -0.5, -1), (0, 5, 10, 25, 50)


def build_cwmr_page(
    rows: list[Row], dataset_assumptions: list[dict[str, str]], seed_count: int, notes: list[str]
) -> Page:
    assumptions = {"Paper": "Li, Hoi, Zhao and Gopalkrishnan, AISTATS 2011"}
    for label in (
        ("Data", "Fill", "Costs")
        if len(dataset_assumptions) > 1
        else list(dataset_assumptions[0])[1:]
    ):
        assumptions[label] = "; ".join(dict.fromkeys(entry[label] for entry in dataset_assumptions))
    if assumptions["Costs"] != "none":
        notes = [*notes, "The paper's figures are without costs."]
    key_figures = [
        KeyFigure(
            f"CWMR on {row['data']}",
            _format_wealth(row["ours"]),
            f"published {_format_wealth(row['published'])}" if row["published"] else "",
        )
        for row in _filter_rows(rows, section="wealth", strategy="cwmr-var")
    ]

    def select_sensitivity_rows(section: str, parameter_values: Sequence[float]) -> list[Row]:
        return [
            r
            for r in _filter_rows(rows, section=section, strategy="cwmr-var")
            if r["at"] in parameter_values
        ]

    sampling_caption = (
        f"A name that ends in -s samples its portfolio, and is the mean of {seed_count} runs."
    )
    timing_caption = "Our times exclude compilation. The paper's are from its authors' machine."
    tables = [
        _build_table(
            "Wealth",
            _filter_rows(rows, section="wealth"),
            "strategy",
            _format_wealth,
            sampling_caption,
        ),
        _build_table(
            "Test of cwmr-stdev against the market",
            _filter_rows(rows, section="test"),
            "measure",
            _format_statistic,
        ),
        _build_table(
            "Seconds",
            _filter_rows(rows, section="seconds"),
            "strategy",
            _format_seconds,
            timing_caption,
        ),
        _build_table(
            "Wealth of cwmr-var by eps",
            select_sensitivity_rows("eps", SHOWN_EPS),
            "at",
            format_multiple,
        ),
        _build_table(
            "Wealth of cwmr-var by cost, bp a side",
            select_sensitivity_rows("cost", SHOWN_RATES),
            "at",
            format_multiple,
        ),
        _build_table(
            "Break-even cost, bp a side",
            _filter_rows(rows, section="break-even"),
            "strategy",
            lambda rate: format_decimal(rate, 1),
            BREAK_EVEN_CAPTION,
        ),
    ]
    tables[1:] = [replace(table, is_long=True) for table in tables[1:]]
    return Page(
        "The CWMR paper, reproduced",
        assumptions,
        key_figures,
        tables,
        [MISSING_DATASETS_NOTE, *notes],
    )


def build_cwmr_charts(rows: list[Row], curves: list[tuple[str, Line]]) -> list[Chart]:
    charts = []
    for data in dict.fromkeys(row["data"] for row in rows):
        raw_lines = [line for source, line in curves if source == data]
        lines = [line._replace(name=_format_strategy_label(line.name)) for line in raw_lines]
        by_eps, by_cost = [], []
        for line, labelled_line in zip(raw_lines, lines, strict=True):
            strategy_rows = _filter_rows(rows, data=data, strategy=line.name)
            by_cost.append(
                labelled_line._replace(
                    values=_build_series(
                        _filter_rows(strategy_rows, section="cost"), cost_chart.COST_AXIS_TITLE
                    )
                )
            )
            if eps_rows := _filter_rows(strategy_rows, section="eps"):
                by_eps.append(labelled_line._replace(values=_build_series(eps_rows, "eps")))
            else:
                wealth = _filter_rows(strategy_rows, section="wealth")[0]["ours"]
                by_eps.append(
                    labelled_line._replace(values=pd.Series(wealth, by_eps[0].values.index))
                )
        break_even = _filter_rows(rows, section="break-even", data=data, strategy="cwmr-var")[0][
            "ours"
        ]
        marked_bps = break_even if (break_even or 0) <= cost_chart.DEFAULT_RATES[-1] else None
        eps_figure = build_line_figure(
            by_eps, build_log_axis(by_eps), x_axis={"autorange": "reversed"}
        )
        charts += [
            time_charts.build_wealth_chart(lines, f"Wealth on {data}"),
            Chart(
                f"Sensitivity to eps on {data}", "Final wealth on a log scale.", eps_figure, True
            ),
            cost_chart.build_cost_chart(by_cost, marked_bps, f"Wealth against cost on {data}"),
        ]
    return charts


def _build_table(
    title: str,
    rows: list[Row],
    key: str,
    format_value: Callable[[float | None], str],
    caption: str = "",
) -> Table:
    """Tabulate the computed and published values of each data set, with a row per `key` value."""
    header, lines = [""], {row[key]: [_format_row_label(row[key])] for row in rows}
    for data in dict.fromkeys(row["data"] for row in rows):
        dataset_rows = _filter_rows(rows, data=data)
        has_published = dataset_rows[0]["published"] is not None
        header += [data, "paper"][: 1 + has_published]
        for row in dataset_rows:
            lines[row[key]] += map(
                format_value, [row["ours"], row["published"]][: 1 + has_published]
            )
    return Table(title, header, list(lines.values()), caption)


def _filter_rows(rows: list[Row], **criteria: str) -> list[Row]:
    return [row for row in rows if criteria.items() <= row.items()]


def _build_series(rows: list[Row], axis: str) -> pd.Series:
    return pd.Series(
        [row["ours"] for row in rows], pd.Index([row["at"] for row in rows], name=axis)
    )


def _format_row_label(key: str | float) -> str:
    return _format_strategy_label(key).replace("_", " ") if isinstance(key, str) else f"{key:g}"


def _format_strategy_label(name: str) -> str:
    strategy = registered().get(name)
    return format_label(name, bool(strategy and strategy.hindsight))


def _format_wealth(value: float | None) -> str:
    """Format `value` with two decimals, as the paper does, if it is from 1 to 1,000."""
    return format_decimal(value) if 1 <= (value or 0) < 1000 else format_multiple(value)


def _format_statistic(value: float | None) -> str:
    return format_decimal(value, 0 if isinstance(value, int) else 4)


def _format_seconds(value: float | None) -> str:
    return format_decimal(value, 3 if (value or 0) < 10 else 0)
