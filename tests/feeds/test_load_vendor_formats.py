"""Tests on synthetic files in real vendors' formats, each with its expected closes."""

from pathlib import Path

import pandas as pd
import pytest

from btfolio.errors import DataError
from btfolio.feeds import load_prices

CASES = Path(__file__).with_name("cases")
OPTIONS = {
    "bad-row-outside-period": ({"start": "2023-03-13"}, "two different closes on 2023-03-03"),
    "date-forms": ({"date_format": "%y%m%d"}, "--date-format"),
    "returns-files": ({"returns": "percent"}, "--returns"),
}


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
def test_case_loads_expected_closes(name):
    close = load_prices(CASES / name / "input", **OPTIONS.get(name, [{}])[0]).close
    expected = pd.read_csv(CASES / name / "expected.csv", index_col=0, parse_dates=True)
    assert (list(close.index), list(close.columns)) == (list(expected.index), list(expected))
    assert close.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-9)


@pytest.mark.parametrize("name", OPTIONS)
def test_case_without_required_option_raises_with_cause(name):
    with pytest.raises(DataError, match=OPTIONS[name][1]):
        load_prices(CASES / name / "input")


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("actions-ignored", "Closes are adjusted for 1 split and 1 dividend."),
        ("actions-already-applied", "The closes already allow for the 2 corporate actions listed."),
        ("total-return-ignored", "by the column 'RET' (99001)."),
        ("adjusted-column-missed", "Closes are from the column 'Cierre ajustado'."),
        ("encodings", "Text is read as windows-1252."),
    ],
)
def test_notes_describe_parsing_and_adjustments(name, note):
    assert note in " ".join(load_prices(CASES / name / "input").notes)


@pytest.mark.parametrize(
    "name", ["actions-ignored", "total-return-ignored", "adjusted-column-missed"]
)
def test_as_traded_closes_are_preserved(name):
    raw = pd.read_csv(CASES / "actions-ignored/input/QRX.csv")["close"]
    assert load_prices(CASES / name / "input").as_traded.iloc[:, 0].tolist() == raw.tolist()
