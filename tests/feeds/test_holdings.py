"""Tests of holdings, on invented accounts in the layouts of brokers' exports."""

import pytest

from btfolio.errors import DataError, SettingError
from btfolio.feeds.holdings import load_holdings

EXPECTED = {"AAA": 1200.5, "BBB": 30, "cash": 2500.25}
EXPORTS = {
    "Fidelity": """\
Account Number,Account Name,Symbol,Description,Quantity,Last Price,Current Value,Type
Z1,Joint,CORE**,HELD IN MONEY MARKET,,,$2600.25,Cash,
Z1,Joint,AAA,ALPHA FUND,1200.5,$10.00,$12005.00,Cash,
Z1,Joint,BBB,BETA INC,10,$20.00,$200.00,Cash,
Z2,IRA,BBB,BETA INC,20,$20.00,$400.00,Margin,
Z1,Joint,Pending Activity,,,,-$100.00,,

"This sheet is for information only, and is not advice."

"Date downloaded Feb-12-2024 4:10 p.m ET"
""",
    "Schwab, two accounts": """\
"Positions for All-Accounts as of 04:10 PM ET, 2024/02/12"

"Joint ...111"
"Symbol","Description","Qty (Quantity)","Price","Mkt Val (Market Value)","Security Type"
"AAA","ALPHA FUND","1,200.5","$10.00","$12,005.00","ETFs"
"Cash & Cash Investments","--","--","--","$2,000.00","Cash and Money Market"
"Account Total","--","--","--","$14,005.00","--"

"Roth ...222"
"Symbol","Description","Qty (Quantity)","Price","Mkt Val (Market Value)","Security Type"
"BBB","BETA INC","30","$20.00","$600.00","Equity"
"Cash & Cash Investments","--","--","--","$500.25","Cash and Money Market"
"Account Total","--","--","--","$1,100.25","--"
""",
    "Vanguard": """\
Account Number,Investment Name,Symbol,Shares,Share Price,Total Value,
1,Alpha Fund,AAA,1200.5,10,12005,
1,Beta Inc,BBB,30,20,600,
1,Federal Money Market Investor,MMMXX,2500.25,1,2500.25,

Account Number,Trade Date,Transaction Type,Investment Name,Symbol,Shares,Share Price,Net Amount,
1,2024-01-09,Buy,Beta Inc,BBB,15,19.50,-292.50,
""",
    "Interactive Brokers": """\
Statement,Header,Field Name,Field Value
Statement,Data,Period,"February 12, 2024"
Cash Report,Header,Currency Summary,Currency,Total,Securities
Cash Report,Data,Starting Cash,Base Currency Summary,900,900
Cash Report,Data,Ending Cash,Base Currency Summary,2500.25,2500.25
Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Close Price,Value
Open Positions,Data,Summary,Stocks,USD,AAA,1200.5,10,12005
Open Positions,Data,Lot,Stocks,USD,AAA,1200.5,10,12005
Open Positions,Data,Summary,Stocks,USD,BBB,30,20,600
Open Positions,Total,,Stocks,USD,,,,12605
Codes,Header,Code,Meaning
Codes,Data,O,Opening Trade
Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price
Trades,Data,Order,Stocks,USD,BBB,"2024-01-09, 10:00:00",15,19.5
""",
    "Degiro": """\
Product,Symbol/ISIN,Amount,Closing,Local value,,Value in EUR
CASH & CASH FUND & FTX CASH (EUR),,,,EUR,"2500,25","2500,25"
ALPHA FUND,AAA,"1200,5","10,00",EUR,"12005,00","12005,00"
BETA INC,BBB,30,"20,00",EUR,"600,00","600,00"
""",
    "cash with a value and no quantity": (
        "Symbol,Quantity,Market Value\nAAA,1200.5,12005\nBBB,30,600\nCash,0,2500.25\n"
    ),
}
ZERODHA = """\
"Instrument","Qty.","Avg. cost","LTP","Invested","Cur. val","P&L","Net chg.",""
"AAA",1200.5,9.5,10,11404.75,12005,600.25,5.26,""
"BBB",30,21,20,630,600,-30,-4.76,""
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, **options):
        (tmp_path / "held.csv").write_text(text)
        return load_holdings(tmp_path / "held.csv", **options)

    return load_text


@pytest.mark.parametrize("change_case", [str, str.upper, str.lower])
@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_broker_exports_load_same_account(load_text, text, change_case):
    holdings = load_text(change_case(text))
    assert (*holdings.get_shares(["AAA", "BBB"]), holdings.cash) == tuple(EXPECTED.values())


def test_export_without_cash_requires_cash_option(load_text):
    with pytest.raises(DataError, match="--cash AMOUNT"):
        load_text(ZERODHA)
    assert load_text(ZERODHA, cash=2500.25).to_dict() == EXPECTED


def test_cash_option_is_rejected_beside_cash_row_or_if_not_finite(load_text):
    with pytest.raises(DataError, match=r"states cash of 2,500\.25"):
        load_text(EXPORTS["Vanguard"], cash=5)
    with pytest.raises(SettingError, match="cash must be a number"):
        load_text(ZERODHA, cash=float("nan"))


def test_other_sections_are_reported(load_text):
    assert "1 row outside the positions" in load_text(EXPORTS["Vanguard"]).notes[0]


def test_filter_selects_one_account(load_text):
    holdings = load_text(EXPORTS["Fidelity"], filters={"Account Name": "joint"})
    assert holdings.to_dict() == EXPECTED | {"BBB": 10}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("asset,shares\nCASH,40\ncash,900\n", {}),
        ("asset,shares\nCASH,40\n", {"cash": 900}),
        ("Symbol,Quantity,Market Value\nCASH,40,2000\nCash,0,900\n", {}),
        ("symbol,quantity,price\ncash,40,50.0\ncash,900,1\n", {}),
    ],
)
def test_cash_ticker_and_money_are_both_kept(load_text, text, options):
    holdings = load_text(text, **options)
    assert (*holdings.get_shares(["CASH"]), holdings.cash) == (40, 900)


def test_lone_cash_row_is_ambiguous_only_beside_that_ticker(load_text):
    holdings = load_text("asset,shares\nAAA,1\nCASH,40\n")
    assert (*holdings.get_shares(["AAA"]), holdings.cash) == (1, 40)
    with pytest.raises(DataError, match="--cash AMOUNT"):
        holdings.get_shares(["AAA", "CASH"])


@pytest.mark.parametrize("columns", [("Papier", "Menge"), (1, 0)])
def test_unknown_headers_require_columns_option(load_text, columns):
    text = "Menge,Papier\n1200.5,AAA\n30,BBB\n2500.25,cash\n"
    with pytest.raises(DataError, match=r"--columns holdings\.asset=NAME,holdings\.shares=NAME"):
        load_text(text)
    column_names = dict(zip(("holdings.asset", "holdings.shares"), columns, strict=True))
    assert load_text(text, columns=column_names).to_dict() == EXPECTED


def test_position_without_quantity_is_not_taken_for_cash(load_text):
    with pytest.raises(DataError, match="the row AAA, needs"):
        load_text("Symbol,Quantity,Market Value\nAAA,,500\ncash,1,1\n")


def test_amount_without_value_requires_columns_option(load_text):
    text = "asset,amount\nAAA,1200.5\nBBB,30\ncash,2500.25\n"
    with pytest.raises(DataError, match=r"shares or money.*--columns holdings\.shares=NAME"):
        load_text(text)
    assert load_text(text, columns={"holdings.shares": "amount"}).to_dict() == EXPECTED
