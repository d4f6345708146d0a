"""`write_csv` matches pandas and escapes spreadsheet formulas."""

import csv

import numpy as np
import pandas as pd

from btfolio.reports.csv_files import write_csv


def test_write_csv_escapes_formulas_and_preserves_numbers(tmp_path):
    frame = pd.DataFrame(
        {"=1+1": [-0.1, 1 / 3], "asset": pd.Categorical(["@A", "KO"]), "mixed": ["-x", -2]},
        pd.Index(["+1", "a,b"], name="=key"),
    )
    original_frame = frame.copy()
    write_csv(frame, tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["'=key", "'=1+1", "asset", "mixed"],
        ["'+1", "-0.1", "'@A", "'-x"],
        ["a,b", repr(1 / 3), "KO", "-2"],
    ]
    write_csv(frame, tmp_path / "out.csv", index=False)
    assert frame.equals(original_frame)


def test_write_csv_matches_pandas(tmp_path):
    random, row_count = np.random.default_rng(0), 70_000
    frame = pd.DataFrame(
        random.normal(size=(row_count, 3)) * 10.0 ** random.integers(-300, 300, (row_count, 3))
    )
    frame = frame.rename(columns=str).assign(
        gaps=np.resize([1.5, np.nan, np.inf], row_count),
        text=np.resize(["a,b", 'c"d', "e\nf", None, "é"], row_count),
        whole=pd.array(np.resize([1, None], row_count), "Int64"),
        flag=np.resize([True, False], row_count),
        last=0.1,
    )
    for index in (
        pd.date_range("2020", periods=row_count, freq="D"),
        pd.date_range("2020", periods=row_count, freq="h"),
    ):
        write_csv(frame.set_axis(index.rename("date")), actual_path := tmp_path / "ours.csv")
        frame.set_axis(index.rename("date")).to_csv(expected_path := tmp_path / "theirs.csv")
        pd.testing.assert_frame_equal(
            *(pd.read_csv(file) for file in (actual_path, expected_path)),
            check_exact=True,
        )
