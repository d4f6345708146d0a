"""Detection of a table's date, ticker and per-asset field columns."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from ...errors import DataError
from .date_formats import is_date
from .headers import (
    ACTION_ROLES,
    CLOSE_ROLES,
    format_columns_option,
    get_rank,
    get_role,
    normalize_header,
    split_header,
)
from .load_options import RETURNS_OPTION, LoadOptions
from .number_parsing import is_number, is_word
from .schema import PRICES, record_columns, resolve_column
from .table import Table, format_cell

Fields = dict[str, int]
"""The column index of each role."""

_ROLES_BY_LETTER = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}
_AMBIGUOUS_DATE_HEADERS = ("time", "t", "day", "data", "period", "month", "year", "index", "unix")
_AMBIGUOUS_CLOSE_HEADERS = ("value", "nav")
_SOURCE_ROLES = ("return", "factor", "previous_close")
MAX_FIELDS = 15


@dataclass(frozen=True)
class Layout:
    date_index: int | None
    time_index: int | None
    asset_index: int | None
    """The index of the ticker column in a long table."""
    groups: dict[str, Fields]
    """Each asset's columns. A long table has one group, which its tickers share."""
    currency_index: int | None = None
    is_wide: bool = False
    """Whether no header names a role, so that each column is read as one asset's closes."""
    ignored_headers: tuple[str, ...] = ()
    has_percent_signs: bool = False
    """Whether the close columns hold returns with percent signs, such as 1.5%."""
    unknown_indices: tuple[int, ...] = ()
    """Indices of columns without a role, if the close is not known to be adjusted."""


def find_layout(table: Table, options: LoadOptions) -> Layout:
    layout = _detect_layout(table, options)
    roles = {index: role for fields in layout.groups.values() for role, index in fields.items()}
    for role in ("date", "time", "asset", "currency"):
        roles[getattr(layout, f"{role}_index")] = role
    record_columns(table, roles)
    if not options.returns:
        return layout
    samples = (table.get_first_value(fields["close"]) for fields in layout.groups.values())
    return replace(layout, has_percent_signs=any("%" in sample for sample in samples))


def _detect_layout(table: Table, options: LoadOptions) -> Layout:
    is_declared_wide = str(options.columns.get("asset")).lower() == "header"
    user_columns = {
        role: resolve_column(table.headers, role, column)
        for role, column in options.columns.items()
        if not (is_declared_wide and role == "asset")
    }
    date_index = find_date_column(table, options)
    needs_dates = options.date_reader.date_format or not options.needs_compounding
    if date_index is None and "date" not in user_columns and needs_dates:
        raise DataError(
            f"{make_no_date_error(table, options)} For rows without dates, oldest first, give "
            "date=none, or --ratios or --returns if they hold those."
        )
    unassigned = [
        index
        for index in range(len(table.headers))
        if index not in (date_index, *user_columns.values())
        and not is_blank_or_row_counter(table, index, "close" in user_columns)
    ]
    detected = _detect_fields(table.headers, unassigned) if table.assets is None else {}
    detected = {role: i for role, i in detected.items() if _has_values_of_role(table, i, role)}
    if is_declared_wide or _are_tickers(table, detected, unassigned, user_columns, options):
        detected = {role: i for role, i in detected.items() if role in ("time", "currency")}
    fields = _apply_user_columns(detected, user_columns, table)
    time_index, asset, currency = (fields.pop(role, None) for role in ("time", "asset", "currency"))
    unassigned = [index for index in unassigned if index not in (time_index, asset, currency)]
    layout = Layout(date_index, time_index, asset, {}, currency)
    if options.returns:
        fields = _map_returns_to_close(fields, user_columns)
    has_groups = not is_declared_wide and user_columns.get("asset") is None
    if has_groups and (groups := _find_asset_groups(table, unassigned, user_columns, options)):
        _check_date_columns_match(table, date_index, unassigned)
        return Layout(date_index, None, None, groups)
    if not (is_declared_wide or set(CLOSE_ROLES) & set(fields)):
        fields |= _find_ambiguous_close(table, unassigned, asset)
    if set(CLOSE_ROLES) & set(fields):
        _check_unique_close(table, unassigned, fields, user_columns)
        is_resolved = options.needs_compounding or {"close", "adj_close"} & {*user_columns}
        others = [] if is_resolved or "adj_close" in fields else unassigned
        unknown = [i for i in others if not (get_role(table.headers[i]) or i in fields.values())]
        return replace(layout, groups={table.name: fields}, unknown_indices=tuple(unknown))
    for role in fields.keys() & user_columns.keys():
        raise DataError(f"a column is named for {role}, but {make_no_close_error(table)}")
    headers = [table.headers[index] for index in unassigned]
    names = [header for header in headers if get_role(header) not in (None, "asset")]
    has_only_fields = names == headers and not any(map(_is_ticker, names))
    has_field = len(headers) <= MAX_FIELDS and any(map(_is_field_name, names))
    if asset is not None or ((has_only_fields or has_field) and not is_declared_wide):
        raise make_no_close_error(table, asset is None)
    _check_date_columns_match(table, date_index, unassigned)
    if not any(table.headers) and date_index is not None and not options.needs_compounding:
        raise make_no_close_error(table)
    return _build_wide_layout(table, layout, unassigned)


def _has_values_of_role(table: Table, index: int, role: str) -> bool:
    """Return False if the cells show that a header such as TIME or SYM is a ticker."""
    if role == "time":
        sample = table.get_first_value(index)
        has_close = any(get_role(header) in CLOSE_ROLES for header in table.headers)
        return ":" in sample or bool(has_close and re.fullmatch(r"\d*(\.0)?", sample))
    if role == "currency":
        return is_text_column(table, index)
    return role != "asset" or table.holds_labels(index)


def _are_tickers(
    table: Table,
    detected: Fields,
    unassigned: list[int],
    user_columns: dict[str, int | None],
    options: LoadOptions,
) -> bool:
    """Return whether the `detected` headers, such as LOW, VAR and PRC, name assets."""
    if "asset" in detected or len(unassigned) == 1 or user_columns.keys() - {"date", "time"}:
        return False
    headers = [table.headers[index] for role, index in detected.items() if role != "currency"]
    if any(map(_is_field_name, headers)) or detected.keys() >= {"high", "low", "close"}:
        return False
    if options.returns and not detected.keys() >= {"close", "return"}:
        volume = table.get_first_value(detected["volume"]) if "volume" in detected else ""
        return not (volume.isdecimal() and len(volume) > 2)
    close_header = table.headers[detected["close"]] if "close" in detected else ""
    is_minority = len(unassigned) > max(3, len(detected))
    return is_minority and (_is_ticker(close_header) or len(unassigned) > MAX_FIELDS)


def make_no_close_error(table: Table, may_be_wide: bool = True) -> DataError:
    roles: dict[str, str | int] = (
        {"close": "NAME"} if any(table.headers) else {"date": 0, "close": "N"}
    )
    has_returns = "return" in map(get_role, table.headers)
    return DataError(
        f"found no close column among {table.format_columns()}. Name the columns, by header or "
        f"by index from 0, as in {format_columns_option(**roles)}."
        + f" To use the returns, give {RETURNS_OPTION}." * has_returns
        + " If every column is an asset, give --columns asset=header." * may_be_wide
    )


def make_no_date_error(table: Table, options: LoadOptions) -> DataError:
    return DataError(
        f"found no date column among {table.format_columns()}. Name it, as in "
        f"{options.schema.format_option('date')}, or give the date format, as in "
        f"{options.date_format_option}."
    )


def _map_returns_to_close(fields: Fields, user_columns: dict[str, int | None]) -> Fields:
    """Map the returns column to the close role, and drop other roles but `delisting_return`."""
    index = user_columns.get("close", fields.get("return", fields.get("close")))
    retained_roles = {role: index for role, index in fields.items() if role == "delisting_return"}
    return {} if index is None else {"close": index} | retained_roles


def find_date_column(table: Table, options: LoadOptions) -> int | None:
    """Return the index of the date column: as named, or as its header or cells show."""
    if "date" in options.columns:
        return resolve_column(table.headers, "date", options.columns["date"])
    named_columns = [
        index for index, header in enumerate(table.headers) if get_role(header) == "date"
    ]
    named_columns.sort(key=lambda index: get_rank(table.headers[index]))
    for index in chain(named_columns, range(len(table.headers))):
        # DATE is also a ticker, so beside other dates its numbers must be whole.
        if _contains_dates(table, index) or (index in named_columns and table.holds_labels(index)):
            return index
    for index, header in enumerate(table.headers) if not named_columns else ():
        is_ambiguous = not header or normalize_header(header) in _AMBIGUOUS_DATE_HEADERS
        sample = table.get_first_value(index)
        is_candidate = (
            (is_ambiguous and is_number(sample))
            or re.fullmatch(r"(19|20)\d{6}(\.0)?", sample)
            or options.date_reader.date_format
            or (index == 0 and _is_month(sample) and (options.returns or options.schema != PRICES))
        )
        if is_candidate and not pd.isna(options.date_reader(pd.Series([sample])).local[0]):
            return index
    return named_columns[0] if named_columns else None


def _is_month(text: str) -> bool:
    return bool(re.fullmatch(r"(18|19|20)\d\d(0[1-9]|1[0-2])(\.0)?", text))


def _contains_dates(table: Table, index: int) -> bool:
    return table.columns[index].dtype.kind in "MOU" and is_date(table.get_first_value(index))


def is_blank_or_row_counter(table: Table, index: int, is_value_named: bool) -> bool:
    """Return whether column `index` is an empty column or row counter without a header.

    Any other numeric column without a header indicates misaligned cells, and raises `DataError`.
    """
    header = table.headers[index]
    is_row_counter = normalize_header(header) in ("unnamed", "index") or header == "#"
    if (header and not is_row_counter) or not any(table.headers):
        return not header and not table.get_first_value(index)
    cells = table.columns[index]
    if not (sample := table.get_first_value(index)) or not is_number(sample):
        return True
    numbers = pd.to_numeric(cells, errors="coerce").dropna()
    if index in (0, 1) and (numbers % 1 == 0).all() and (not is_row_counter or numbers.min() <= 1):
        return True
    if is_row_counter or is_value_named:
        return False
    raise DataError(
        f"column {index}, counting from 0, holds {sample} but has no header. Give it one, or look "
        "for a number with an unquoted separator in it."
    )


def _detect_fields(headers: list[str], indices: list[int]) -> Fields:
    role_indices = [
        index for index in indices if get_role(headers[index]) not in (None, "other", "date")
    ]
    fields: Fields = {}
    for index in sorted(role_indices, key=lambda index: get_rank(headers[index])):
        fields.setdefault(str(get_role(headers[index])), index)
    return fields


def _apply_user_columns(
    detected: Fields, user_columns: dict[str, int | None], table: Table
) -> Fields:
    """Override `detected` with `user_columns`.

    If the user selects the close of a table that has an adjusted close, dividends are not applied.
    """
    roles: dict[str, int | None] = dict(detected)
    close = user_columns.get("close")
    if close is not None and "adj_close" not in user_columns:
        if get_role(table.headers[close]) == "adj_close":
            user_columns = {
                "adj_close" if role == "close" else role: i for role, i in user_columns.items()
            }
        elif "adj_close" in roles:
            dropped = ("adj_", *ACTION_ROLES)
            roles = {
                role: i
                for role, i in roles.items()
                if role == "split" or not role.startswith(dropped)
            }
    named_roles = {role for role, index in user_columns.items() if index is not None}
    if "close" in roles | user_columns:  # a named column replaces those that would precede it
        superseded = {f"adj_{role}" for role in named_roles - {"close"}}
        if named_roles.intersection(_SOURCE_ROLES):
            superseded |= {"adj_close", *_SOURCE_ROLES}
        roles = {role: index for role, index in roles.items() if role not in superseded}
    if "raw_close" in roles and "close" not in roles | user_columns:
        roles["close"] = roles.pop("raw_close")
    return {
        role: i for role, i in (roles | user_columns).items() if i is not None and role != "date"
    }


def _find_asset_groups(
    table: Table, unassigned: list[int], user_columns: dict[str, int | None], options: LoadOptions
) -> dict[str, Fields]:
    """Return each asset's fields, if the headers name both an asset and a field."""
    headers, assets = list(table.headers), table.assets
    if assets is None:
        keys = [
            normalize_header(headers[i]) for i in unassigned if get_role(headers[i]) in CLOSE_ROLES
        ]
        if "close" in user_columns or len(set(keys)) == len(keys) > 0:
            return {}
        pairs = {index: pair for index in unassigned if (pair := split_header(headers[index]))}
        if 2 * len(pairs) <= len(unassigned):
            return {}
        assets = [pairs.get(index, ("", ""))[0] for index in range(len(headers))]
        headers = [pairs.get(index, ("", ""))[1] for index in range(len(headers))]
    indices_by_asset = defaultdict(list)
    for index, asset in enumerate(assets):
        if asset and get_role(headers[index]) not in ("date", "time", "asset"):
            indices_by_asset[asset].append(index)
    groups = {}
    for asset, indices in indices_by_asset.items():
        # A user-specified column selects the same field for every asset.
        index_by_header = {headers[index]: index for index in indices}
        selected = {
            role: None if index is None else index_by_header.get(headers[index])
            for role, index in user_columns.items()
        }
        fields = _apply_user_columns(_detect_fields(headers, indices), selected, table)
        if options.returns:
            fields = _map_returns_to_close(fields, selected)
        if set(CLOSE_ROLES) & set(fields):
            if len(index_by_header) < len(indices):
                raise _make_duplicate_error(asset)
            groups[asset] = fields
        elif fields.keys() - ACTION_ROLES:
            raise make_no_close_error(table)
    return groups


def _find_ambiguous_close(table: Table, unassigned: list[int], asset: int | None) -> Fields:
    """Detect fields whose headers, such as C or NAV, could also be tickers and so need context."""
    keys = {normalize_header(table.headers[index]): index for index in unassigned}
    if set("ohlc") <= set(keys) and len(set(keys) - set(_ROLES_BY_LETTER)) <= 4:
        return {role: keys[letter] for letter, role in _ROLES_BY_LETTER.items() if letter in keys}
    if len(unassigned) == 1 and not table.headers[unassigned[0]]:
        return {"close": unassigned[0]}
    candidates = [keys[name] for name in _AMBIGUOUS_CLOSE_HEADERS if name in keys]
    if asset is not None and not candidates:  # a long table's only numbers without another role
        unknown = [index for index in unassigned if not get_role(table.headers[index])]
        candidates = [index for index in unknown if is_number(table.get_first_value(index))]
        candidates *= len(candidates) == 1
    is_single = len(unassigned) == 1 or asset is not None
    return {"close": candidates[0]} if candidates and is_single else {}


def _check_unique_close(
    table: Table, unassigned: list[int], fields: Fields, user_columns: dict[str, int | None]
) -> None:
    close = fields.get("adj_close", fields.get("close", 0))
    for index in unassigned if close not in user_columns.values() else ():
        is_duplicate = normalize_header(table.headers[index]) == normalize_header(
            table.headers[close]
        )
        if is_duplicate and not table.columns[index].equals(table.columns[close]):
            raise DataError(
                f"two different columns have the header {table.headers[close]}. Name each "
                f"after its asset, or choose one, as in {format_columns_option(close=close)}."
            )


def _check_date_columns_match(table: Table, date_index: int | None, unassigned: list[int]) -> None:
    others = [
        index for index in unassigned if date_index is not None and _holds_dates(table, index)
    ]
    for index in others:
        texts, expected = (
            list(map(format_cell, table.columns[i or 0])) for i in (index, date_index)
        )
        if texts != expected:
            raise DataError(
                "it has several date columns that differ. Keep one, or save each asset in a "
                "file of its own."
            )


def _make_duplicate_error(header: str) -> DataError:
    return DataError(f"two different columns have the header {header}. Rename or remove one.")


def _is_ticker(header: str) -> bool:
    return header.isupper() and len(header) <= 4


def _is_field_name(header: str) -> bool:
    """Return whether `header`, which has a role, is too long or too foreign to be a ticker."""
    is_distinct = len(normalize_header(header)) > 4 or not header.isascii()
    return is_distinct and get_role(header) != "date"


def _build_wide_layout(table: Table, layout: Layout, unassigned: list[int]) -> Layout:
    groups: dict[str, Fields] = {}
    ignored = []
    for number, index in enumerate(unassigned, 1):
        name, cells = table.headers[index] or f"S{number:02}", table.columns[index]
        if _holds_dates(table, index) or is_text_column(table, index):
            ignored.append(name)
        elif not table.columns[groups.setdefault(name, {"close": index})["close"]].equals(cells):
            raise _make_duplicate_error(name)
    samples = (table.get_first_value(fields["close"]) for fields in [*groups.values()][:MAX_FIELDS])
    percent_flags = {"%" in text for text in samples if text.strip("0.") and is_number(text)}
    if not groups or len(percent_flags) > 1:  # a change in per cent beside one asset's prices
        raise make_no_close_error(table, False)
    return replace(layout, groups=groups, is_wide=True, ignored_headers=tuple(ignored))


def _holds_dates(table: Table, index: int) -> bool:
    sample = table.get_first_value(index) if get_role(table.headers[index]) == "date" else ""
    return _contains_dates(table, index) or bool(re.fullmatch(r"\d{6,}(\.0)?", sample))


def is_text_column(table: Table, index: int) -> bool:
    """Return whether column `index` holds only text.

    A column of blanks or spreadsheet errors is not text: it is an asset that failed to load.
    """
    cells = table.columns[index]
    if cells.dtype.kind in "iufM" or is_number(table.get_first_value(index)):
        return False
    texts = set(map(format_cell, cells.unique())) - {""}
    return any(map(is_word, texts)) and not any(map(is_number, texts))
