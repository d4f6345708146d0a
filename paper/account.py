"""The SQLite account file, with exclusive locking and atomic updates."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import BtfolioError, CerebroRequiredError
from ..files import atomic_write, check_writable
from .migration import APPLICATION_ID, VERSION, migrate_database, upgrade_snapshot
from .records import Action, EquityRecord, Event, Order, State, Step

LOCK_TIMEOUT_SECONDS = 900.0
SNAPSHOT_CLOSE_COUNT = 3
DURABILITY_PRAGMAS = ("synchronous = EXTRA", "fullfsync = ON")
"""With SQLite's defaults, a power failure can undo the last commit, after its order was sent."""
FIRST_VERSION_WITH_EVENTS = 3
COMPLETED_ORDERS = "orders WHERE filled != 0 OR status = 'rejected'"
STORAGE_ERROR_HINTS = {
    sqlite3.SQLITE_FULL: "Free some disk space",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space",
    sqlite3.SQLITE_READONLY: "Make the file and its directory writable",
    sqlite3.SQLITE_CANTOPEN: "Check the path, its permissions and the free disk space",
}

AccountPath = str | os.PathLike[str]
Ratios = dict[str, float | None]


class AccountError(BtfolioError):
    """A paper account cannot be read, or a step must not continue."""


class AccountStore:
    """Access to one account file, created by `open_read_only` or `open_for_update`.

    A file of an older version is read from a migrated in-memory copy and is migrated by the first
    `save`. A new account has no file until then, so an empty file is never left on disk.
    """

    def __init__(
        self, path: AccountPath, stack: ExitStack, writable: bool, in_memory: bool
    ) -> None:
        self._file, self._stack, self._writable = Path(path).expanduser().resolve(), stack, writable
        self._queued_statements: list[tuple[str, tuple[Any, ...]]] = []
        self._version = 0
        self._database: sqlite3.Connection
        self._file_database: sqlite3.Connection | None = None
        if self._file.exists():
            self._connect_file()
            self._database.execute("BEGIN")
            self._version = self._read_valid_version(path)
        if in_memory or self._version < VERSION:
            self._database = stack.enter_context(_connect_database(":memory:"))
            if self._file_database:
                self._file_database.backup(self._database)
            _migrate_file(self._database, self._version)
        if self._file_database and (writable or in_memory):
            self._file_database.commit()

    def check_intact(self) -> None:
        """Scan the whole file and raise `sqlite3.DatabaseError` if it is corrupt."""
        if (check_result := self._select_scalar("PRAGMA quick_check(1)")) != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({' '.join(check_result.split())})")

    def read_state(self) -> State | None:
        """Return the stored state, or None if no step has been saved."""
        return _read_state(self._database) if self._version else None

    def require_state(self) -> State:
        if (state := self.read_state()) is None:
            raise AccountError(f"There is no account {self._file}. Open one with `paper step`.")
        return state

    def read_orders(self, since: str = "") -> list[Order]:
        return [
            Order(*row)
            for row in self._select_rows("orders WHERE date >= ? ORDER BY date, asset", since)
        ]

    def read_completed_orders(self, order_count: int) -> list[Order]:
        """Return the last `order_count` orders with a fill or a rejection, oldest first."""
        query = f"{COMPLETED_ORDERS} ORDER BY date DESC, asset DESC"
        return [Order(*row) for row in self._select_rows(f"{query} LIMIT ?", order_count)][::-1]

    def count_completed_orders(self) -> int:
        return int(self._select_scalar(f"SELECT count(*) FROM {COMPLETED_ORDERS}"))

    def read_trading_costs(self) -> dict[str, tuple[float, float]]:
        """Return total `(fees, slippage)` by order date, relative to the backtest prices."""
        rows = self._database.execute(
            "SELECT date, total(fee), total(filled * (price - backtest_price)) FROM orders "
            "WHERE filled != 0 GROUP BY date"
        )
        return {date: (fees, slippage) for date, fees, slippage in rows}

    def read_equity_records(self, since: str = "") -> list[EquityRecord]:
        return [
            EquityRecord(*row)
            for row in self._select_rows("equity WHERE date >= ? ORDER BY date", since)
        ]

    def read_events(self) -> list[Event]:
        return [Event(*row) for row in self._select_rows("events ORDER BY rowid")]

    def read_quotes(self) -> dict[str, Ratios]:
        """Return the ratios of quote to previous close, for each bar decided before its close."""
        return {date: json.loads(text) for date, text in self._select_rows("quotes ORDER BY date")}

    def read_total_fees(self) -> float:
        return float(self._select_scalar("SELECT total(fee) FROM orders"))

    def read_snapshot_dates(self) -> list[str]:
        return [date for (date,) in self._database.execute("SELECT date FROM snapshots ORDER BY 1")]

    def read_snapshot(self, date: str) -> State:
        """Return the last state that a local account saved on the bar `date`."""
        return _decompress_state(self._select_rows("snapshots WHERE date = ?", date)[0][1])

    def read_pending_actions(self) -> dict[int, Action]:
        """Return the actions that a rewind has undone, by row ID, in their original order."""
        query = "SELECT rowid, date, kind, amount FROM actions WHERE NOT is_applied ORDER BY 2, 1"
        return {row[0]: Action(*row[1:]) for row in self._database.execute(query)}

    def add_action(self, action: Action) -> None:
        self._queue_statement("INSERT INTO actions VALUES (?, ?, ?, 1)", *action)

    def delete_action(self, row_id: int) -> None:
        self._queue_statement("DELETE FROM actions WHERE rowid = ?", row_id)

    def add_event(self, event: Event) -> None:
        """Queue `event` for the next `save`."""
        self._queue_statement("INSERT INTO events VALUES (?, ?, ?, ?, ?)", *event)

    def record_event(
        self,
        step: Step,
        kind: str,
        text: str,
        asset: str | None = None,
        amount: float | None = None,
    ) -> None:
        """Add `text` to the notes of `step`, and queue it as an event on the step's date."""
        step.notes.append(text)
        self.add_event(Event(step.date, kind, text, asset, amount))

    def add_quotes(self, date: str, ratios: Ratios) -> None:
        self._queue_statement("REPLACE INTO quotes VALUES (?, ?)", date, json.dumps(ratios))

    def delete_after(self, date: str, discard_actions: bool) -> None:
        """Queue the deletion of records after `date`.

        Orders dated `date` are deleted too, since they were filled after it. Later actions become
        pending, unless `discard_actions`.
        """
        self._queue_statement("DELETE FROM orders WHERE date >= ?", date)
        self._queue_statement("DELETE FROM events WHERE date > ? AND kind != 'rename'", date)
        self._queue_statement("UPDATE actions SET is_applied = 0 WHERE date > ?", date)
        for table in ("equity", "snapshots", *["actions"] * discard_actions):
            self._queue_statement(f"DELETE FROM {table} WHERE date > ?", date)

    def rename_asset(
        self, old_name: str, new_name: str, rename_state: Callable[[State], State]
    ) -> None:
        def rename_key(table: dict[str, Any]) -> dict[str, Any]:
            return {new_name if key == old_name else key: value for key, value in table.items()}

        for table in ("orders", "events"):
            self._queue_statement(
                f"UPDATE {table} SET asset = ? WHERE asset = ?", new_name, old_name
            )
        for record in self.read_equity_records():
            positions = json.dumps(rename_key(record.get_position_values()))
            self._queue_statement(
                "UPDATE equity SET positions = ? WHERE date = ?", positions, record.date
            )
        for date, ratios in self.read_quotes().items():
            self.add_quotes(date, rename_key(ratios))
        for date, packed in self._select_rows("snapshots"):
            state = _compress_state(rename_state(_decompress_state(packed)))
            self._queue_statement("REPLACE INTO snapshots VALUES (?, ?)", date, state)

    def save(
        self,
        state: State,
        orders: Iterable[Order] = (),
        records: Iterable[EquityRecord] = (),
        removed: Iterable[Order] = (),
    ) -> None:
        """Write `state`, the given rows and all queued changes in one transaction."""
        rows = [(key, json.dumps(value)) for key, value in state.to_dict().items()]
        database = self._file_database if self._writable and self._file_database else self._database
        with database:
            database.execute("BEGIN IMMEDIATE")
            if database is not self._database:
                _migrate_file(database, self._version)
            for statement, arguments in self._queued_statements:
                database.execute(statement, arguments)
            database.executemany("REPLACE INTO state VALUES (?, ?)", rows)
            database.executemany(
                "DELETE FROM orders WHERE date = ? AND asset = ?", [order[:2] for order in removed]
            )
            database.executemany("REPLACE INTO orders VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", orders)
            database.executemany("REPLACE INTO equity VALUES (?,?,?,?,?,?,?,?)", records)
            _save_snapshot(database, state)
        self._database, self._version, self._queued_statements = database, VERSION, []
        if self._writable and not self._file_database:
            self.copy_to(self._file)
            self._connect_file()

    def save_changes(self, state: State) -> None:
        """Save `state` only if it differs from the stored state or changes are queued."""
        if self._queued_statements or state != self.read_state():
            self.save(state)

    def copy_to(self, path: AccountPath) -> None:
        with atomic_write(path) as temporary_path, _connect_database(temporary_path) as copy:
            self._database.backup(copy)

    def record_failure(self, text: str) -> None:
        """Write a "stopped" event, unless it repeats the last one. The file is not migrated."""
        if self._version < FIRST_VERSION_WITH_EVENTS or self._file_database is None:
            return
        event = Event(self.require_state().newest, "stopped", f"A step stopped: {text}")
        if self.read_events()[-1:] != [event]:
            self._file_database.commit()
            self._file_database.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?)", event)

    def _connect_file(self) -> None:
        database = self._stack.enter_context(_connect_database(self._file))
        for pragma in DURABILITY_PRAGMAS:
            database.execute(f"PRAGMA {pragma}")
        self._database = self._file_database = database

    def _read_valid_version(self, path: AccountPath) -> int:
        table_count = self._select_scalar("SELECT count(*) FROM sqlite_master")
        file_size = self._file.stat().st_size
        if not file_size:
            raise AccountError(
                f"{path} is empty. If it held an account, restore a copy. To open a new one there, "
                "delete it first."
            )
        if not table_count or self._select_scalar("PRAGMA application_id") != APPLICATION_ID:
            raise AccountError(f"{path} is not a btfolio account. Give another file.")
        if file_size < self._select_scalar("PRAGMA page_count") * self._select_scalar(
            "PRAGMA page_size"
        ):
            raise sqlite3.DatabaseError("it is truncated")
        if (version := int(self._select_scalar("PRAGMA user_version"))) > VERSION:
            raise AccountError(f"{path} is in format {version}, from a newer btfolio. Upgrade.")
        return version

    def _queue_statement(self, statement: str, *arguments: Any) -> None:
        self._queued_statements.append((statement, arguments))

    def _select_rows(self, source: str, *arguments: Any) -> list[Any]:
        return self._database.execute(f"SELECT * FROM {source}", arguments).fetchall()

    def _select_scalar(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]


def read_stored_state(path: AccountPath) -> State | None:
    with open_read_only(path) as account:
        return account.read_state()


@contextmanager
def open_read_only(path: AccountPath) -> Iterator[AccountStore]:
    """Yield a consistent view of the account at `path`, even while a step is running."""
    with _translate_database_errors(path), ExitStack() as stack:
        yield AccountStore(path, stack, writable=False, in_memory=False)


@contextmanager
def open_for_update(path: AccountPath, dry_run: bool = False) -> Iterator[AccountStore]:
    """Yield the account at `path` under an exclusive lock, which blocks other steps.

    With `dry_run`, yield an in-memory copy and take no lock.
    """
    with _translate_database_errors(path), ExitStack() as stack:
        if not dry_run:
            check_writable(path)
            file = Path(path).expanduser().resolve()
            file.parent.mkdir(parents=True, exist_ok=True)
            # The OS releases SQLite's lock when the process exits, so no stale lock remains.
            lock = stack.enter_context(_connect_database(f"{file}.lock"))
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        account = AccountStore(path, stack, writable=not dry_run, in_memory=dry_run)
        account.check_intact()
        yield account


@contextmanager
def record_failures(path: AccountPath, dry_run: bool) -> Iterator[None]:
    """Record an exception from the block as an event of the account at `path`, and re-raise it."""
    try:
        yield
    except Exception as error:
        if not (dry_run or isinstance(error, CerebroRequiredError)):
            # The account itself may be the cause, and its error must not replace `error`.
            with suppress(AccountError, OSError), open_read_only(path) as account:
                account.check_intact()
                account.record_failure(describe_error(error))
        raise


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, BtfolioError) else f"{type(error).__name__}: {error}"


def _migrate_file(database: sqlite3.Connection, version: int) -> None:
    with _translate_state_errors():
        migrate_database(database, version)
    if 0 < version < VERSION:
        _save_snapshot(database, _read_state(database))


def _read_state(database: sqlite3.Connection) -> State:
    with _translate_state_errors():
        rows = database.execute("SELECT * FROM state")
        return State.from_dict({key: json.loads(text) for key, text in rows})


@contextmanager
def _translate_state_errors() -> Iterator[None]:
    try:
        yield
    except (zlib.error, KeyError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(f"its state is damaged ({error})") from error


def _save_snapshot(database: sqlite3.Connection, state: State) -> None:
    if state.is_local:
        database.execute(
            "REPLACE INTO snapshots VALUES (?, ?)", (state.newest, _compress_state(state))
        )


def _compress_state(state: State) -> bytes:
    """Compress `state` without its curves, which each step recomputes, and with fewer closes."""
    holdings = {
        name: replace(holding, closes=dict(list(holding.closes.items())[-SNAPSHOT_CLOSE_COUNT:]))
        for name, holding in state.holdings.items()
    }
    fields = replace(state, benchmark_history=None, backtest=None, holdings=holdings).to_dict()
    return zlib.compress(json.dumps(fields | {"version": VERSION}).encode())


def _decompress_state(packed: bytes) -> State:
    try:
        return State.from_dict(upgrade_snapshot(json.loads(zlib.decompress(packed))))
    except (zlib.error, KeyError, TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(f"a snapshot is damaged ({error})") from error


def _connect_database(file: AccountPath) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None))


@contextmanager
def _translate_database_errors(path: AccountPath) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if hint := STORAGE_ERROR_HINTS.get(primary_code):
            raise AccountError(
                f"Cannot access {path}: {error}. The account keeps its last saved state. {hint}, "
                "and try again."
            ) from error
        if primary_code == sqlite3.SQLITE_BUSY:
            raise AccountError(
                f"Another step holds the lock on {path}. Wait for it to finish, then step again."
            ) from error
        raise AccountError(
            f"Cannot use {path} as an account: {error}. Give another file, or restore a copy."
        ) from error
