"""Ranking runs by a measure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import make_unknown_name_error

MAXIMIZED_MEASURES = ("sharpe", "wealth", "cagr", "annual_return", "sortino", "calmar")
MINIMIZED_MEASURES = ("volatility", "max_drawdown", "turnover")
COMPARISON_MINIMIZED_MEASURES = (
    "cost_drag",
    "tracking_error",
    "p",
    "large_orders",
    "max_realized_weight",
    "delisted_weight",
)
"""Further measures for which lower is better. Only `compare` can rank by them."""


def check_measure(measure: str) -> None:
    if measure not in MAXIMIZED_MEASURES + MINIMIZED_MEASURES:
        raise make_unknown_name_error(
            "measure to rank by", str(measure), MAXIMIZED_MEASURES + MINIMIZED_MEASURES
        )


def rank_rows(rows: Sequence[Mapping[str, Any]], measure: str) -> list[int]:
    """Return the indices of `rows`, best `measure` first. Ties keep their order; None is last."""
    sign = 1 if measure in (*MINIMIZED_MEASURES, *COMPARISON_MINIMIZED_MEASURES) else -1
    undefined_score = -math.inf if measure == "capacity" else math.inf  # None means unlimited
    scores = [undefined_score if row[measure] is None else sign * row[measure] for row in rows]
    return sorted(range(len(rows)), key=scores.__getitem__)
