"""The reader of each asset's group."""

import pandas as pd
import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds.groups import load_groups

EXPECTED = {"AAPL": "Tech", "MSFT": "Tech", "XOM": "Oil, gas"}


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ('asset,group\nAAPL,Tech\nMSFT,Tech\nXOM,"Oil, gas"\n', {}),
        ("Funds\n\nSector;Name;Ticker\nTech;a;AAPL\nTech;m;MSFT\nOil, gas;x;XOM\nSource: me\n", {}),
        (
            "id\tdesk\nAAPL\tTech\nMSFT\tTech\nAAPL\tTech\nXOM\tOil, gas\n",
            {"columns": {"asset": "id", "group": "desk"}},
        ),
    ],
)
def test_load_groups_reads_a_file(tmp_path, text, keywords):
    (path := tmp_path / "groups.csv").write_text(text)
    groups = load_groups(path, **keywords)
    assert (groups.by_asset, groups.inputs) == (EXPECTED, (path,))


@pytest.mark.parametrize(
    "source",
    [
        EXPECTED | {"KO": None},
        pd.Series(EXPECTED),
        pd.DataFrame({"ticker": EXPECTED.keys(), "sector": EXPECTED.values()}),
        pd.Series(EXPECTED).to_frame("sector"),
    ],
)
def test_load_groups_reads_python_objects(source):
    groups = load_groups(source)
    assert (groups.by_asset, str(groups)) == (EXPECTED, "3 assets in 2 groups")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asset,group\nAAPL,Tech\nAAPL,Retail\n", "AAPL is in the groups Tech and Retail"),
        (
            "asset,group\nAAPL,Tech\nMSFT,TECH.\n",
            "'TECH.', which would be limited apart from 'Tech'",
        ),
        ("AAPL,Tech\nXOM,Energy\n", "column headers asset and group.*groups.asset"),
        ("asset,group\n", "groups.csv"),
    ],
)
def test_invalid_groups_file_raises_data_error(tmp_path, text, message):
    (path := tmp_path / "groups.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        load_groups(path)


@pytest.mark.parametrize("source", [["Tech"], {"Tech": ["AAPL", "MSFT"]}])
def test_groups_of_another_shape_raise_setting_error(source):
    with pytest.raises(SettingError, match=r"groups .* not .*Tech"):
        load_groups(source)
