"""Mapping of column headers to roles, independent of vendor, language, case and punctuation."""

import re
from functools import lru_cache
from unicodedata import normalize

# If a table has several headers for one role, the first alias listed takes precedence.
_ALIASES = {
    "date": "datetime date dates timestamp opentime timeopen tradedate pricedate datadate "
    "dlycaldt mthcaldt tsevent windowstart gmttime localtime datum fecha tarih дата 日期 交易日期 "
    "日付 날짜 일자",
    "time": "time",
    "asset": "permno ticker tickers symbol tic sym tscode asset instrument security stock code "
    "isin ric secid name 股票代码 证券代码 代码 コード 종목코드",
    "adj_close": "adjclose adjusted totalreturnindex totreturnindexgrossdvds totreturnindexnetdvds",
    "close": "close closelast closeprice closingprice closing pxlast settle last lastprice price "
    "prc dlyprc mthprc prccd prccm schlusskurs schluss zuletzt kurs cloture dernier cours cierre "
    "ultimo precio fechamento chiusura zamkniecie ostatnio slot slotkoers laatste senaste kapanis "
    "simdi цена закрытие 收盘 收盘价 收盤 收盤價 終値 종가",
    "open": "open openprice openingprice pxopen openprc dlyopen prcod eroffnung eroffn erster "
    "ouverture ouv apertura abertura otwarcie откр открытие 开盘 开盘价 開盤 開盤價 始値 시가",
    "high": "high highprice pxhigh askhi dlyhigh prchd hoch plushaut maximo maxima massimo "
    "najwyzszy макс 最高 最高价 最高價 高値 고가",
    "low": "low lowprice pxlow bidlo dlylow prcld tief plusbas minimo minima najnizszy мин 最低 "
    "最低价 最低價 安値 저가",
    "volume": "volume tickvol vol pxvolume dlyvol mthvol cshtrd noofshares totaltradedquantity "
    "volumen volumi wolumen объем 成交量 出来高 거래량",
    "split": "split splits stocksplit stocksplits splitfactor splitcoefficient splitratio "
    "splitcoef cfacpr dlycumfacpr ajexdi ajexm aktiensplit 拆股 分割",
    "dividend": "dividend dividends dividendamount divcash cashdividend cashdividends exdividend "
    "divamt divd div dividendpershare dps distribution distributions dividende dividenden "
    "dividendes dividendo dividendos dividendi dywidenda дивиденды 分红 派息 配当 配当金 배당금",
    "capital_gain": "capitalgains capitalgain",
    "factor": "adjfactor factor trfd trfm cumfactor cumulativefactor totalreturnfactor 复权因子",
    "return": "totalreturn totalreturns totret ret dlyret mthret return returns dailyreturn "
    "monthlyreturn logreturn dretwd rendite rendement rendimiento retorno 收益率 change chg "
    "pctchg pctchange changepct changepercent percentchange pchange changerate var variation "
    "variacion 涨跌幅 등락률 前日比",
    "previous_close": "previousclose prevclose preclose priorclose prevcloseprice vortag "
    "前收盘 前收盘价 昨收 昨收价",
    "currency": "currency ccy curcd curcdd currencycode wahrung devise moneda valuta 币种 通貨",
    "delisting_return": "dlret delret delistingreturn delistreturn",
    "other": "openinterest openint marketcap sharesoutstanding shrout turnover vwap retx "
    "dlyretx 成交额 거래대금",
}
_ADJUSTED = re.compile(
    "(?:(?:splits?|dividends?|div|and|back|fully)*adj(?:ustment|usted|ust)?(?:for.*)?)"
    "|ajust(?:ad[oa]|ee?|e)?|bereinigte?r?|angepasste?r?|rettificat[oa]|aggiustat[oa]"
    "|skorygowan[ey]|[前后]?复权|調整[後済]み?|수정"
)
_NEGATION = re.compile(r"(?:un|non|not|nicht|no|sin|nao)(?=a[dj]|bereinigt)|raw|不(?=复权)")


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Return the letters of `header` without accents or unit: "4. Close (USD)" gives "close"."""

    def strip_unit(match: re.Match[str]) -> str:
        return match[0] if _ADJUSTED.search(_extract_letters(match[0])) else ""

    return _extract_letters(re.sub(r"(?<=\S)\s*\(.*\)", strip_unit, header.lower()))


def normalize_name(name: str) -> str:
    """Return the key that the spellings of one asset's name share, such as KO and ko."""
    return normalize("NFKC", name).casefold().rstrip(".")


def _extract_letters(text: str) -> str:
    return normalize("NFC", "".join(filter(str.isalpha, normalize("NFKD", text))))


_ROLES_BY_ALIAS = {
    _extract_letters(alias): (role, rank)
    for role, aliases in _ALIASES.items()
    for rank, alias in enumerate(aliases.split())
}
CLOSE_ROLES = ("adj_close", "close")
PRICE_ROLES = (*CLOSE_ROLES, "raw_close", "open", "high", "low", "adj_open", "adj_high", "adj_low")
EVENT_ROLES = ("split", "dividend", "capital_gain", "delisting_return")
"""Roles whose values may be on rows without a price."""
ACTION_ROLES = (*EVENT_ROLES, "factor", "return", "previous_close")
CONFIGURABLE_ROLES = tuple(role for role in _ALIASES if role != "other")
CRSP_PRICE_HEADERS = ("prc", "dlyprc", "mthprc", "openprc", "askhi", "bidlo")
"""In these columns a negative value is a bid-ask midpoint, and 0 is a missing price."""


def get_role(header: str) -> str | None:
    return _look_up_role(normalize_header(header))[0]


def get_rank(header: str) -> int:
    return _look_up_role(normalize_header(header))[1]


@lru_cache(maxsize=4096)
def _look_up_role(letters: str) -> tuple[str | None, int]:
    """Return the role and rank of an alias, optionally qualified as adjusted or unadjusted."""
    if letters in _ROLES_BY_ALIAS:
        return _ROLES_BY_ALIAS[letters]
    base_name = _ADJUSTED.sub("", _NEGATION.sub("", letters))
    role, rank = _ROLES_BY_ALIAS.get(base_name, (None, 0))
    adjustable_roles = ("close", "open", "high", "low", "volume", "factor", "split")
    if base_name == letters or role not in adjustable_roles:
        return None, 0
    if _NEGATION.search(letters):
        return "raw_close" if role == "close" else role, rank + 100
    if role in ("volume", "factor", "split"):
        return role, rank - 100
    only_for_splits = "split" in letters and "div" not in letters
    return f"adj_{role}", rank + 100 * only_for_splits


def split_header(header: str) -> tuple[str, str] | None:
    """Return the asset and field of a header such as "KO.Close" or "('Adj Close', 'KO')"."""
    text = header.strip("()' ")
    separators = list(re.finditer(r"[\s_.:,'()|/-]+", text))
    # The longest field is tried first, so that "KO Adj Close" is not the close of "KO Adj".
    pairs = [(text[: separator.start()], text[separator.end() :]) for separator in separators]
    for asset, field in pairs + [pair[::-1] for pair in reversed(pairs)]:
        if get_role(field) not in (None, "date", "time", "asset") and not re.search(r"\d", field):
            return asset, field
    return None


def format_columns_option(**columns: str | int | None) -> str:
    """Format `columns` as a command-line option and as a Python argument."""
    argument = ",".join(
        f"{role}={'none' if name is None else name}" for role, name in columns.items()
    )
    return f"--columns {argument} (in Python, columns={columns})"
