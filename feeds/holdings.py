"""Reader for account holdings: a table of `asset,shares`, or a broker's export of positions."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isclose, isnan, nan
from numbers import Real
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from ..compiled import Floats
from ..core.prices import find_asset_indices, list_currency_codes
from ..errors import DataError, SettingError, add_error_context, make_unknown_name_error
from ..formats import format_count
from .reader import build_load_options, open_tables, reject_keywords
from .sources import TableKeywords
from .tables.date_formats import is_date
from .tables.headers import normalize_header
from .tables.load_options import LoadOptions
from .tables.number_parsing import is_number, is_word, parse_numbers
from .tables.schema import Schema, record_columns
from .tables.table import Row, Table, unescape_name

CASH = "cash"
CASH_OPTION = "--cash AMOUNT (in Python, cash=)"
HOLDINGS = Schema(
    "holdings",
    {
        "asset": "asset ticker symbol symbolisin symboolisin tradingsymbol security instrument "
        "financialinstrument name isin product produkt",
        "shares": "shares quantity qty units position size quantityavailable amount aantal anzahl "
        "stuck quantite quantita cantidad quantidade antal",
        "value": "marketvalue mktval currentvalue curval totalvalue positionvalue value "
        "valueineur valueinusd valueingbp valueinchf waardeineur wertineur montanteneur valoreneur",
        "price": "price lastprice shareprice closeprice markprice ltp closing slotkoers",
        "description": "description investmentname name product produkt produit producto",
        "type": "securitytype assettype assetclass assetcategory",
        "detail": "datadiscriminator levelofdetail",
        "date": "date asof asofdate reportdate",
        "side": "side action buysell longshort",
        "currency": "currency ccy",
    },
    header_roles=[("asset", "shares")],
)

_CASH_LABEL = re.compile(r"(?i)cash|money market|sweep|pending activity|core position")
_CASH_BALANCE_LABEL = re.compile(r"(?i)(ending|closing|total) cash|cash balance")
_TOTAL_LABEL = re.compile(r"(account|positions?|portfolio|grand|sub)?totals?")
_TRANSACTION_HEADER = re.compile(r"(?i)date|time|datum")
_NEGATIVE_SIDE = re.compile(r"(?i)s|sld|sold|.*\b(sell|sale|short)\b.*")
_MIN_HEADER_WORDS = 4


@dataclass(frozen=True)
class Holdings:
    source: str
    shares: dict[str, float]
    cash: float
    notes: tuple[str, ...] = ()
    may_hold_cash_ticker: bool = False
    """A row that was read as money could instead be shares of the ticker CASH."""
    currency: str | None = None
    """The currency that the rows of cash state."""

    def check_currency(self, currency: str | None) -> None:
        """Raise `DataError` if the cash is stated in another currency than the prices'."""
        if self.currency and currency and self.currency not in list_currency_codes(currency):
            raise DataError(
                f"{self.source}: its cash is in {self.currency}, and the prices are in {currency}. "
                f"Remove that row, and give the amount in {currency} with {CASH_OPTION}."
            )

    def check_margin(self, allow_short: bool, uses_margin: bool) -> None:
        """Raise `DataError` for a short position or negative cash that a run does not allow."""
        for name, quantity in self.shares.items():
            if quantity < 0 and not allow_short:
                raise DataError(
                    f"{self.source}: {name} has {quantity:g} shares. For a short position, give "
                    "--allow-short (allow_short=True)."
                )
        if self.cash < 0 and not uses_margin:
            raise DataError(
                f"{self.source}: its cash is {self.cash:,.2f}. For a margin loan, give "
                "--max-leverage (max_leverage=)."
            )

    def to_dict(self) -> dict[str, float]:
        return self.shares | {CASH: self.cash}

    def get_shares(self, assets: Sequence[str]) -> Floats:
        """Return the share quantities in the order of `assets`.

        A position outside `assets` cannot be valued, and raises an error.
        """
        positions = {name: quantity for name, quantity in self.shares.items() if quantity}
        with add_error_context(self.source):
            if self.may_hold_cash_ticker and CASH in map(str.casefold, assets):
                raise DataError(
                    "CASH could be money or the asset of that name. Write the asset as CASH, and "
                    f"give the money in a row named cash or with {CASH_OPTION}."
                )
            indices = find_asset_indices(list(positions), assets, "asset")
            if (indices < 0).any():
                raise make_unknown_name_error("asset", CASH.upper(), assets)
        return np.bincount(indices, list(positions.values()), len(assets)).astype(float)


class _Entry(NamedTuple):
    name: str
    amount: float
    is_money: bool | None
    """None for a row named cash, if no price or value shows what it counts."""
    currency: str = ""


def load_holdings(
    source: Any, cash: float | None = None, **keywords: Unpack[TableKeywords]
) -> Holdings:
    """Load holdings from a file, dict or Series, summing an asset's rows, such as tax lots.

    Args:
        source: A file of `asset,shares`, a broker's export of positions, or a dict by asset.
        cash: The account's cash, if `source` has no row for it.
        keywords: `columns`, `filters` and `encoding`, as for `load_prices`.

    Raises:
        DataError: If a row is invalid, or the cash is given twice or not at all.
    """
    if cash is not None and not (isinstance(cash, Real) and abs(float(cash)) < inf):
        raise SettingError(f"cash must be a number, not {cash!r}.")
    if isinstance(source, Holdings):
        reject_keywords(source.source, cash=cash is not None, **keywords)
        return source
    if isinstance(source, Mapping | pd.Series):
        reject_keywords(label := "the holdings", **keywords)
        source = pd.DataFrame(list(source.items()), columns=["asset", "shares"], dtype=object)
    elif isinstance(source, str | os.PathLike):
        label = str(source)
    else:
        raise SettingError(f"holdings takes a file of asset,shares or a dict, not {source!r:.60}.")
    if keywords.get("date_order") or keywords.get("date_format"):
        raise SettingError("Holdings have no dates, so leave out date_order and date_format.")
    options = build_load_options(HOLDINGS, **keywords)
    with open_tables(source, label, options) as tables:
        if isinstance(source, pd.DataFrame):  # Python's numbers have a decimal point
            tables = [replace(table, decimal=".") for table in tables]
        entries: list[_Entry] = []
        other_rows: list[Row] = []
        sections = _select_position_sections(tables, options)
        for table in tables:
            rows, roles = table.list_rows(), sections.get(id(table))
            stop = _find_section_end(table, rows) if roles else 0
            entries += _read_entries(table, rows[:stop], roles, options) if roles else ()
            other_rows += rows[stop:]
        notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        if row_count := sum(any(map(is_number, row)) for row in other_rows):
            notes.append(
                f"{format_count(row_count, 'row')} outside the positions of {label}: not read."
            )
        if all(entry.is_money is False for entry in entries):
            entries += _find_cash_balance(other_rows, tables[0].decimal)
        return _build_holdings(label, entries, cash, notes)


def _select_position_sections(
    tables: list[Table], options: LoadOptions
) -> dict[int, dict[str, int]]:
    """Return the roles of each section of positions, by the `id` of its table."""
    sections = [table for table in tables if any(table.headers)]
    if not sections and tables:
        table, columns = tables[0], options.columns
        if not columns and len(table.columns) > 1 and is_number(table.columns[1].iloc[0]):
            columns = {"asset": 0, "shares": 1} if not any(table.list_rows()[0][2:]) else {}
        if all(str(columns.get(role)).isdecimal() for role in ("asset", "shares")):
            return {id(table): HOLDINGS.find_columns(table.headers, columns)}
    if not sections:
        raise DataError(
            "it needs the column headers asset and shares. Name other headers, as in "
            f"{HOLDINGS.format_option('asset', 'shares')}."
        )
    undated = [
        table for table in sections if not any(map(_TRANSACTION_HEADER.search, table.headers))
    ]
    return {
        id(table): HOLDINGS.find_columns(table.headers, options.columns)
        for table in undated
        or [table for table in sections if table.headers == sections[0].headers]
    }


def _find_section_end(table: Table, rows: list[Row]) -> int:
    """Return the index of the first of `rows` that belongs to a section with other columns."""
    has_tag = bool(rows and table.headers[0]) and rows[0][0] == table.headers[0]
    for index, row in enumerate(rows):
        word_count = sum(map(is_word, row))
        is_header = word_count >= _MIN_HEADER_WORDS and not any(map(is_number, row))
        if is_header or (has_tag and row[0] != table.headers[0]):
            return index
    return len(rows)


def _read_entries(
    table: Table, rows: list[Row], roles: dict[str, int], options: LoadOptions
) -> Iterator[_Entry]:
    record_columns(table, {index: role for role, index in roles.items()})
    is_amount = normalize_header(table.headers[roles["shares"]]) == "amount"
    if is_amount and not roles.keys() & {"value", "price"} and "shares" not in options.columns:
        raise DataError(
            "the column Amount could hold shares or money. If it holds shares, name it, as in "
            f"{HOLDINGS.format_option('shares')}."
        )
    cells = {role: [row[index] for row in rows] for role, index in roles.items()}
    _reject_history(table, roles, cells)
    currencies = [text.upper() for text in cells.get("currency", [""] * len(rows))]
    shares, values, prices = (
        _parse_amounts(cells.get(role, [""] * len(rows)), table.decimal, role == "shares")
        for role in ("shares", "value", "price")
    )
    for index, side in enumerate(cells.get("side", ())):
        shares[index] = -abs(shares[index]) if side.casefold() == "short" else shares[index]
    details = [text.casefold() for text in cells.get("detail", [""] * len(rows))]
    header_count = max([*roles.values(), *np.flatnonzero(list(map(bool, table.headers)))]) + 1
    for index, row in enumerate(rows):
        name, quantity, value = unescape_name(cells["asset"][index]), shares[index], values[index]
        quantity_text, price = cells["shares"][index], prices[index]
        if any(row[header_count:]):
            raise DataError(
                f"the row {','.join(row).rstrip(',')} has more cells than there are headers. Write "
                "its number without separators."
            )
        labels = [cells[role][index] for role in ("asset", "description", "type") if role in roles]
        is_total = any(
            _TOTAL_LABEL.fullmatch(normalize_header(text)) for text in ([name] if name else row)
        ) and (isnan(quantity) or not name or index == len(rows) - 1)
        is_text = not (is_word(quantity_text) or any(map(is_number, row))) and (
            " " in name or not name or len(name) > 12
        )
        if is_total or is_text or (details[index] == "lot" and "summary" in details):
            continue
        has_cash_label = any(map(_CASH_LABEL.search, labels))
        if has_cash_label and not quantity > 0 and not isnan(value):
            yield _Entry(name, value, True, currencies[index])
        elif not (name and abs(quantity) < inf):
            raise DataError(
                f"the row {name or labels[-1]},{quantity_text} needs an asset and a number of "
                f"shares."
            )
        elif has_cash_label and (price == 1 or (isnan(price) and isclose(value, quantity))):
            yield _Entry(name, quantity, True, currencies[index])
        else:
            is_unknown = name.casefold() == CASH and isnan(price) and isnan(value)
            yield _Entry(name, quantity, None if is_unknown else False, currencies[index])


def _reject_history(table: Table, roles: dict[str, int], cells: dict[str, list[str]]) -> None:
    """Raise if the rows are sales or several snapshots, which do not add up."""
    sides = (side for side in cells.get("side", ()) if side.casefold() != "short")
    for side in filter(_NEGATIVE_SIDE.fullmatch, sides):
        raise DataError(
            f"the column {table.headers[roles['side']]} has {side!r}. Give the positions that "
            "are held now, not transactions."
        )
    if len(dates := list(dict.fromkeys(filter(is_date, cells.get("date", ()))))) > 1:
        header = table.headers[roles["date"]]
        raise DataError(
            f"it has rows of {len(dates)} dates. Keep one, as in --filter "
            f"'holdings.{header}={dates[-1]}' or, if they are lots that add up, give --columns "
            "holdings.date=none (in Python, filters= and columns=)."
        )


def _parse_amounts(texts: list[str], decimal: str | None, is_required: bool) -> list[float]:
    if not (texts and (is_required or any(texts))):
        return [nan] * len(texts)
    amounts: list[float] = parse_numbers(pd.Series(texts), decimal, percents=True)[0].tolist()
    return amounts


def _find_cash_balance(rows: list[Row], decimal: str | None) -> list[_Entry]:
    """Return the first number that follows a label such as Ending Cash in `rows`, if any."""
    for row in rows:
        for index in (i for i, cell in enumerate(row) if _CASH_BALANCE_LABEL.fullmatch(cell)):
            for text in filter(is_number, row[index:]):
                return [_Entry(row[index], _parse_amounts([text], decimal, True)[0], True)]
    return []


def _build_holdings(
    label: str, entries: list[_Entry], cash: float | None, notes: list[str]
) -> Holdings:
    if not entries:
        raise DataError("it lists no holdings. Give rows such as KO,100 and cash,2500.")
    # Where the money is stated elsewhere, CASH in capitals is the ticker.
    has_other_money = cash is not None or any(
        entry.is_money or (entry.is_money is None and not entry.name.isupper()) for entry in entries
    )
    shares: dict[str, float] = {}
    money = []
    for entry in entries:
        if entry.is_money or (
            entry.is_money is None and not (has_other_money and entry.name.isupper())
        ):
            money.append(entry)
        else:
            name = entry.name.upper() if entry.name == CASH else entry.name
            shares[name] = shares.get(name, 0.0) + entry.amount
    total = sum(entry.amount for entry in money)
    currencies = sorted({entry.currency for entry in money if entry.currency and entry.amount})
    if len(currencies) > 1:
        raise DataError(
            f"it has cash in {' and '.join(currencies)}. Remove those rows, and give their total "
            f"in the prices' currency with {CASH_OPTION}."
        )
    if cash is not None and money:
        raise DataError(f"it states cash of {total:,.2f}, so leave out cash={cash!r} (--cash).")
    if cash is None and not money:
        raise DataError(
            f"it has no row for the cash. Add one, such as cash,0, or give {CASH_OPTION}."
        )
    unknown_names = [entry.name for entry in money if entry.is_money is None]
    is_ambiguous = CASH.upper() not in shares and (
        len(unknown_names) > 1 or "CASH" in unknown_names
    )
    return Holdings(
        label,
        shares,
        float(cash or total),
        tuple(notes),
        is_ambiguous,
        min(currencies, default=None),
    )
