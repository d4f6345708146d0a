"""Result types and row builders shared by the reproductions."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from ...reports.charts import Chart, Line
from ...reports.page import Page
from ..study import Row


class Reproduction(NamedTuple):
    rows: list[Row]
    page: Page
    charts: Callable[[], Sequence[Chart]]
    curves: Callable[[], pd.DataFrame]


def build_row(
    section: str,
    data: str,
    strategy: str,
    measure: str,
    computed: float | None,
    published: float | None = None,
    parameter_value: float | None = None,
) -> Row:
    """Build a result row. `parameter_value` is the value of the setting that `section` varies."""
    key_columns = {
        "section": section,
        "data": data,
        "strategy": strategy,
        "measure": measure,
        "at": parameter_value,
    }
    return key_columns | {"ours": computed, "published": published}


def build_curve_table(curves: Iterable[tuple[str, Line]]) -> pd.DataFrame:
    """Concatenate `(data set name, wealth curve)` pairs into a long-format table.

    The column `time` holds dates, or bar numbers if the dates are nominal.
    """
    return pd.concat(
        pd.DataFrame(
            {
                "data": data,
                "strategy": line.name,
                "time": line.values.index,
                "wealth": line.values.to_numpy() / line.values.iloc[0],
            }
        )
        for data, line in curves
    )
