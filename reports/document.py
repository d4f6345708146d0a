"""Rendering of a page and its charts as one self-contained HTML file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

lazy from jinja2 import Environment, FileSystemLoader
lazy from plotly.io.json import to_json_plotly
lazy from plotly.offline import get_plotlyjs

from ..files import atomic_write
from .charts import Chart
from .page import Page
from .text import split_first_sentence

MAX_TABLE_ROWS = 1000


def write_page(path: str | Path, page: Page, charts: Sequence[Chart]) -> None:
    charts = _widen_unpaired_chart(charts)
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    template = Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(
        "page.html"
    )
    document = template.render(
        page=page,
        charts=charts,
        max_rows=MAX_TABLE_ROWS,
        split_verdict=split_first_sentence,
        to_json=to_json_plotly,
        plotly=get_plotlyjs(),
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(document, encoding="utf-8")


def _widen_unpaired_chart(charts: Sequence[Chart]) -> list[Chart]:
    """Return `charts` with the last half-width chart at full width if their count is odd."""
    half_width_charts = [chart for chart in charts if chart.is_half_width]
    unpaired_chart = half_width_charts[-1] if len(half_width_charts) % 2 else None
    return [
        replace(chart, is_half_width=False) if chart is unpaired_chart else chart
        for chart in charts
    ]
