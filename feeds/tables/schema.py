"""The declaration of a kind of file, and the record of how a file is read."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from ...errors import DataError, SettingError, make_unknown_name_error
from ...formats import format_truncated_list
from ..sources import Columns
from .headers import CONFIGURABLE_ROLES, format_columns_option, normalize_header
from .table import Table

findings: ContextVar[list[dict[str, object]] | None] = ContextVar("findings", default=None)
"""While a file is inspected, what the reader has established, with a dict for each table."""


def record_findings(**values: object) -> None:
    """Record `values` for the table that `values` names, or else for the latest one."""
    if (tables := findings.get()) is not None:
        origin = values.get("table", tables[-1]["table"] if tables else "")
        entry = next((entry for entry in tables if entry["table"] == origin), {"table": origin})
        tables[:] = [*(other for other in tables if other is not entry), entry | values]


def record_columns(table: Table, roles: Mapping[int, str]) -> None:
    """Record the headers of `table`, and the `roles` by column index."""
    if findings.get() is not None:
        columns = [
            {"header": header, "role": roles.get(i)} for i, header in enumerate(table.headers)
        ]
        record_findings(
            table=table.origin,
            decimal_mark=table.decimal,
            rows_above_data=len(table.preamble),
            row_count=len(table.columns[0]),
            columns=columns,
        )


@dataclass(frozen=True)
class Schema:
    """A kind of file, and the roles that its columns may have."""

    kind: str
    aliases: Mapping[str, str]
    """Each role's normalized headers, separated by spaces, in order of precedence."""
    header_roles: Sequence[Sequence[str]] = field(default=())
    """Sets of roles that each make a row a header. If empty, the header precedes the dated rows."""

    def check_columns(self, columns: Columns | None) -> Columns:
        """Return the validated `columns`, without the optional prefix of this kind."""
        if not isinstance(columns or {}, Mapping):
            raise SettingError(f"columns must be a mapping, as in {self.format_option('date')}.")
        named_columns = {
            str(key).removeprefix(f"{self.kind}."): value for key, value in (columns or {}).items()
        }
        for role in (role for role in named_columns if role not in self.aliases):
            raise make_unknown_name_error(f"column role for {self.kind}", role, self.aliases)
        return named_columns

    def find_columns(self, headers: Sequence[str], columns: Columns) -> dict[str, int]:
        """Return the index of each role's column. Those named in `columns` take precedence."""
        named_columns = {
            role: resolve_column(headers, role, name) for role, name in columns.items()
        }
        indices = {role: index for role, index in named_columns.items() if index is not None}
        keys = list(map(normalize_header, headers))
        for role in (role for role in self.aliases if role not in named_columns):
            matches = [keys.index(alias) for alias in self.aliases[role].split() if alias in keys]
            for index in [index for index in matches if index not in indices.values()][:1]:
                indices[role] = index
        return indices

    def is_header(self, row: Sequence[str], columns: Columns) -> bool:
        try:
            roles = self.find_columns(row, columns).keys()
        except DataError:
            return False
        return any(roles >= set(required) for required in self.header_roles)

    def qualify_name(self, name: str) -> str:
        """Prefix `name` so that, among a run's options, it applies to this kind of file."""
        return name if self is PRICES else f"{self.kind}.{name}"

    def format_option(self, *roles: str) -> str:
        return format_columns_option(**dict.fromkeys(map(self.qualify_name, roles), "NAME"))


PRICES = Schema("prices", dict.fromkeys(CONFIGURABLE_ROLES, ""))
"""Its headers are matched by `get_role`, which also knows qualifiers such as "adjusted"."""


def resolve_column(headers: Sequence[str], role: str, column: str | int | None) -> int | None:
    """Return the index of `column`, which is a header or an index, or None for "none"."""
    text, lowered = str(column).strip().lower(), [header.lower() for header in headers]
    if text in lowered and not isinstance(column, int):
        return headers.index(column) if column in headers else lowered.index(text)
    if text == "none" and role != "close":
        return None
    if text.isdecimal() and int(text) < len(headers):
        return int(text)
    keys = list(map(normalize_header, headers))
    if (key := normalize_header(text)) and keys.count(key) == 1:
        return keys.index(key)
    if role == "date" and lowered[:1] == ["datetime"]:
        return 0  # a DataFrame's index, whatever its name
    labels = format_truncated_list([header or str(i) for i, header in enumerate(headers)], 12)
    raise DataError(f"there is no column {column!r} for {role}. It has {labels}.")
