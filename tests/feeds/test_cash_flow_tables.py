import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds.cash_flows import load_cash_flows


@pytest.mark.parametrize(
    "text",
    [
        "date,amount\n2024-01-15,500\n2024-01-15,500\n2024-03-20,-1200\n",
        "Plan\n\nDate;Cash flow\n20.03.2024;-1.200,00\n15.01.2024;1.000,00\n",
        "Date,Deposit,Withdrawal,Balance\n2024-01-15,1000,,9\n2024-03-20,,1200,7\n",
        "Date,Type,Amount\n2024-01-15,Deposit,1000\n2024-03-20,Withdrawal,1200\n",
        "Date,Amount,Note\n2024-01-15,1000,\n2024-03-20,-1200,withdrawal for a car\n",
        'Date,Amount\n2024-01-15,"$1,000.00"\n2024-03-20,"($1,200.00)"\n',
    ],
)
def test_table_layouts_give_net_amount_by_date(tmp_path, text):
    (path := tmp_path / "flows.csv").write_text(text)
    flows = load_cash_flows(path)
    assert flows.dates.astype("M8[D]").astype(str).tolist() == ["2024-01-15", "2024-03-20"]
    assert flows.amounts.tolist() == [1000, -1200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,amount\n2024-01-15,-4%\n", "has percentages"),
        ("date,type,amount\n2024-01-15,Withdrawal,3\n2024-01-16,Fee,-5\n", "Fee -5 is unclear"),
        ("date,type,amount\n2024-01-15,Withdrawal,3\n2024-01-16,Fee,5\n", "Fee 5 is unclear"),
        ("date,a,b\n2024-01-15,1,2\n", "several numeric columns: a.*flows.amount"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, text, message):
    (path := tmp_path / "flows.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        load_cash_flows(path)


def test_periodic_flows_ignore_case_and_spaces():
    assert str(load_cash_flows(["+500 : Monthly", "-4 %:YEARLY"])) == "500:monthly, -4%:yearly"


@pytest.mark.parametrize("source", ["500", 500, "500:hourly", "nan:yearly", "-100%:yearly", []])
def test_invalid_source_is_named(source):
    with pytest.raises(SettingError, match="cash_flows"):
        load_cash_flows(source)
