"""Results for notebooks as static HTML and SVG, which need no script and persist when saved."""

from collections.abc import Sequence
from html import escape
from itertools import count

import numpy as np

from ..formats import format_multiple
from .charts import Line, assign_colours
from .page import Page, Table

WIDTH, HEIGHT, LEFT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 720, 280, 64, 28, 22
POINT_COUNT, TICK_COUNT = 700, 5


def render_notebook_html(summary: Sequence[str], lines: Sequence[Line]) -> str:
    return f"<pre>{escape('\n'.join(summary))}</pre>{_render_wealth_svg(lines)}"


def render_page_html(page: Page) -> str:
    """Render the verdict and main tables of `page`, with the rest in a collapsed section."""
    details = [f"{label}: {text}" for label, text in page.assumptions.items()] + [*page.notes]
    parts = [
        f"<p><b>{escape(page.verdict or page.title)}</b></p>",
        *(_render_table(table) for table in page.tables if not table.is_detail),
        "<details><summary>Details, assumptions and notes</summary>",
        *(_render_table(table) for table in page.tables if table.is_detail),
        f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in details)}</ul></details>",
    ]
    # These classes stop Jupyter from typesetting the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _render_table(table: Table) -> str:
    def render_row(tag: str, texts: Sequence[str]) -> str:
        sides = ("left" if index < table.text_column_count else "right" for index in count())
        cells = (
            f'<{tag} style="text-align:{side}">{text}</{tag}>'
            for text, side in zip(texts, sides, strict=False)
        )
        return f"<tr>{''.join(cells)}</tr>"

    header, *rows = table.format_rows(escape, escape, "<b>{}</b>".format)
    return (
        f"<table><caption>{escape(table.title)}</caption><thead>{render_row('th', header)}</thead>"
        f"<tbody>{''.join(render_row('td', row) for row in rows)}</tbody></table>"
        f"<p><small>{escape(table.caption)}</small></p>"
    )


def _render_wealth_svg(lines: Sequence[Line]) -> str:
    index = lines[0].values.index
    rows = np.unique(np.linspace(0, len(index) - 1, POINT_COUNT).round().astype(int))
    values = np.array([line.values.to_numpy()[rows] / line.values.iloc[0] for line in lines])
    log_values = np.log(np.maximum(values, 1e-300))
    low, span = log_values.min(), max(np.ptp(log_values), 1e-6)
    xs = LEFT_MARGIN + (WIDTH - LEFT_MARGIN - 1) * rows / rows[-1]
    ys = HEIGHT - BOTTOM_MARGIN - (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN) * (log_values - low) / span
    parts, legend_entries = [], []
    for fraction in np.linspace(0, 1, TICK_COUNT):
        y = HEIGHT - BOTTOM_MARGIN - (HEIGHT - TOP_MARGIN - BOTTOM_MARGIN) * fraction
        parts.append(f'<path d="M{LEFT_MARGIN} {y:.0f}H{WIDTH}" stroke="#8884"/>')
        parts.append(
            _render_text(
                LEFT_MARGIN - 6, y + 4, "end", format_multiple(float(np.exp(low + span * fraction)))
            )
        )
    for line, colour, line_ys in zip(lines, assign_colours(lines), ys, strict=True):
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, line_ys, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}"/>')
        legend_entries.append(f'<tspan fill="{colour}" dx="16">{escape(line.name)}</tspan>')
    start_label, end_label = (str(label).removesuffix(" 00:00:00") for label in index[[0, -1]])
    parts += [
        _render_text(LEFT_MARGIN, HEIGHT - 4, "start", start_label),
        _render_text(WIDTH, HEIGHT - 4, "end", end_label),
    ]
    parts.append(
        _render_text(LEFT_MARGIN, 14, "start", f"Wealth, on a log scale{''.join(legend_entries)}")
    )
    attributes = (
        f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" style="max-width:100%" font-size="12"'
    )
    return f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {attributes}>{"".join(parts)}</svg>'


def _render_text(x: float, y: float, anchor: str, markup: str) -> str:
    return f'<text x="{x}" y="{y:.0f}" text-anchor="{anchor}" fill="currentColor">{markup}</text>'
