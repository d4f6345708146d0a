"""Tests of the reader for features."""

import numpy as np
import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds.features import load_features

DATES = pd.date_range("2024-01-02", periods=3)


def test_file_keeps_column_order_and_fills_gaps(tmp_path):
    path = tmp_path / "features.csv"
    path.write_text("date,z,close,a\n2024-03,3,,-1\n2024-01,1,,2%\n2024-02,2,7,\n")
    table = load_features(path)
    assert table.names == ["z", "close", "a"]
    assert pd.DatetimeIndex(table.times).strftime("%F").tolist() == ["2024-02-29", "2024-03-31"]
    assert table.values.tolist() == [[2, 7, 0.02], [3, 7, -1]]
    assert table.inputs == (path,)


def test_frame_with_two_column_levels_and_flags_is_flattened():
    columns = {("rsi", "B"): [1.5, 2, 3], ("rsi", "A"): [4, 5, 6], ("up", "A"): [True, False, True]}
    table = load_features(pd.DataFrame(columns, DATES))
    assert table.values.tolist() == [[1.5, 4, 1], [2, 5, 0], [3, 6, 1]]


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame([[0, 5], [1, 6], [2, 7]], DATES), pd.DataFrame({0: [0, 1, 2]}, DATES)],
)
def test_unnamed_columns_of_counts_are_kept(frame):
    np.testing.assert_array_equal(load_features(frame).values, frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"x": 1.0, "ticker": ["KO", "GE", "KO"]}, DATES), "ticker holds text"),
        (pd.DataFrame({"x": 1.0, "y": np.nan}, DATES), "the column y has no values"),
        (pd.DataFrame({"x": [1, np.inf, 2]}, DATES), "the column x has 'inf' on 2024-01-03"),
        (pd.DataFrame({"x": 1e40}, DATES), "the column x has values beyond the range of float32"),
        (pd.DataFrame([[1.0, 2.0]] * 3, DATES, ["x", "x"]), "two columns are named 'x'"),
        (pd.DataFrame({"x": [1.5, 2.5]}), "date"),
    ],
)
def test_unusable_table_is_rejected(frame, message):
    with pytest.raises(DataError, match=message):
        load_features(frame)


def test_array_without_dates_is_rejected():
    with pytest.raises(SettingError, match="features takes a DataFrame, Series or file"):
        load_features(np.zeros((3, 2)))
