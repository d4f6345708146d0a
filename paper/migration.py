"""The format of the account file, and the upgrade of files and snapshots in older formats."""

import json
import re
import sqlite3
import zlib
from collections import defaultdict
from typing import Any

APPLICATION_ID = int.from_bytes(b"btfo")

SCHEMA_CHANGES = (
    (
        f"PRAGMA application_id = {APPLICATION_ID}",
        "CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
        """CREATE TABLE equity (date TEXT PRIMARY KEY, equity REAL, cash REAL, deposits REAL)
           WITHOUT ROWID""",
        """CREATE TABLE orders (date TEXT, asset TEXT, shares REAL, status TEXT, filled REAL,
           price REAL, fee REAL, fill_date TEXT, request TEXT, reason TEXT,
           PRIMARY KEY (date, asset)) WITHOUT ROWID""",
    ),
    ("ALTER TABLE equity ADD COLUMN positions TEXT",),
    (
        "ALTER TABLE orders ADD COLUMN venue_id TEXT",
        "ALTER TABLE orders ADD COLUMN backtest_price REAL",
        """UPDATE orders SET request = json_object(
           'reference', json_extract(request, '$.client_order_id'),
           'symbol', json_extract(request, '$.symbol'),
           'shares', coalesce(json_extract(request, '$.qty') * shares / abs(shares), shares),
           'amount', json_extract(request, '$.notional') + 0.0,
           'limit', json_extract(request, '$.limit_price') + 0.0) WHERE request IS NOT NULL""",
        "CREATE TABLE events (date TEXT, kind TEXT, text TEXT, asset TEXT, amount REAL)",
        "CREATE TABLE quotes (date TEXT PRIMARY KEY, ratios TEXT)",
        "CREATE TABLE snapshots (date TEXT PRIMARY KEY, state BLOB)",
    ),
    ("CREATE TABLE actions (date TEXT, kind TEXT, amount REAL, is_applied INTEGER)",),
    tuple(
        f"ALTER TABLE equity ADD COLUMN {name} REAL DEFAULT 0.0"
        for name in ("flow", "unit_change", "financing")
    ),
)
"""`SCHEMA_CHANGES[n]` holds the SQL that upgrades version n to n + 1. Version 0 is no file."""
VERSION = len(SCHEMA_CHANGES)
STATE_VERSION = 4
"""The last format that changed a key of the state. Later ones only add keys with defaults."""

type StateFields = dict[str, Any]
"""The decoded JSON of a `State`."""


def migrate_database(database: sqlite3.Connection, version: int) -> None:
    """Upgrade `database` from format `version` to `VERSION`, except for its snapshots.

    An account can have thousands of snapshots, so `upgrade_snapshot` converts one when it is read.
    """
    for statements in SCHEMA_CHANGES[version:]:
        for statement in statements:
            database.execute(statement)
    if 0 < version < STATE_VERSION:
        state = {key: json.loads(text) for key, text in database.execute("SELECT * FROM state")}
        _upgrade_state(state)
        _recover_actions(database, state)
        if _estimate_missing_positions(database, state) and _reads_account(state["settings"]):
            state["settings"]["decision version"] = None  # the last decision cannot be verified
        rows = [(key, json.dumps(value)) for key, value in state.items()]
        database.executemany("REPLACE INTO state VALUES (?, ?)", rows)
    database.execute(f"PRAGMA user_version = {VERSION}")


def upgrade_snapshot(state: StateFields) -> StateFields:
    """Return the decoded snapshot `state` in the current format, without its "version" key."""
    if state.pop("version", 3) < STATE_VERSION:
        _upgrade_state(state)
    return state


def _upgrade_state(state: StateFields) -> None:
    """Convert `state` from any of the formats 1 to 3, in place."""
    settings = state["settings"]
    _upgrade_settings(settings)
    state["buy_and_hold"] = settings["strategy"] == "market"
    if state.get("standing") is None:
        state["standing"] = _infer_pending_rebalance(state)
    for name, holding in state["holdings"].items():
        if settings["broker"] == "alpaca" and holding["shares"] and not holding.get("symbol"):
            default_symbol = re.sub(r"-([A-Z])$", r".\1", name.upper())
            holding["symbol"] = settings["symbols"].get(name, default_symbol)
    if benchmark := state.get("yardsticks"):
        is_price_index = benchmark["name"] == "sp500-index" or "^" in benchmark["name"]
        defaults = {
            "stale_times": [],
            "suspended_assets": [],
            "is_total_return": not is_price_index,
        }
        state["yardsticks"] = defaults | benchmark


def _recover_actions(database: sqlite3.Connection, state: StateFields) -> None:
    """Derive the `actions` table and `former_names` from the events of format 3."""
    events, actions = database.execute("SELECT * FROM events ORDER BY rowid").fetchall(), []
    state["former_names"] = {
        text.partition(" is now ")[0]: asset
        for _, kind, text, asset, _ in events
        if kind == "rename"
    }
    if state["settings"]["broker"] != "local":
        return
    query = "SELECT date, state FROM snapshots WHERE date < ? ORDER BY date DESC LIMIT 1"
    for date, kind, _, _, amount in events:
        # A withdrawal that needed sales has the date of its payment, a step after its request.
        snapshot = kind == "withdrawal" and database.execute(query, (date,)).fetchone()
        if snapshot and json.loads(zlib.decompress(snapshot[1])).get("withdrawal"):
            date = snapshot[0]
        if kind in ("deposit", "withdrawal", "sell-all", "resume"):
            actions.append((date, kind, amount or 0.0))
    if state.get("withdrawal"):
        actions.append((state["newest"], "withdrawal", -state["withdrawal"]))
    database.executemany("INSERT INTO actions VALUES (?, ?, ?, 1)", actions)


def _upgrade_settings(settings: dict[str, Any]) -> None:
    defaults: dict[str, object] = {
        "members": False,
        "cash rate": None,
        "sleeves": {},
        "fill": None,
        "decision version": 1,
    }
    settings |= defaults | settings
    for strategy, name in (("crp", "weights"), ("blend", "benchmark")):
        value = settings.pop(name, None)
        if value is not None or settings["strategy"] == strategy:
            settings.setdefault(f"parameter {name}", value)


def _reads_account(settings: dict[str, Any]) -> bool:
    """Return whether the rule reads the account now, but did not in format 1."""
    return settings["strategy"] in ("tco", "kelly", "denrpo") or "parameter cost_aware" in settings


def _infer_pending_rebalance(state: StateFields) -> dict[str, list[float]]:
    """Return the `standing` of a format 1 account: its targets if purchases are outstanding."""
    holdings = state["holdings"]
    if state["stage"] == "buy":
        allocation = state["settings"]["parameter allocation"]
        weights = {name: holding["target"] / allocation for name, holding in holdings.items()}
    elif state["stage"] == "done":
        values = {name: holding["shares"] * holding["price"] for name, holding in holdings.items()}
        equity = state["cash"] + sum(values.values())
        weights = {name: value / equity for name, value in values.items()}
    else:
        weights = {}
    return {name: [weight, 0] for name, weight in weights.items() if weight}


def _estimate_missing_positions(database: sqlite3.Connection, state: StateFields) -> bool:
    """Fill in the positions that formats 1 and 2 omit. Return whether every record lacked them.

    The shares on a bar are the current shares less all later fills. They are valued at the stored
    close or, on an older bar, at the next known price, and then scaled to the recorded equity.
    """
    query = "SELECT date, equity - cash FROM equity WHERE positions IS NULL ORDER BY date DESC"
    if not (records := database.execute(query).fetchall()):
        return False
    query = "SELECT date, asset, filled, price FROM orders WHERE filled != 0 ORDER BY date"
    fills, holdings = database.execute(query).fetchall(), state["holdings"]
    shares = defaultdict(float, {name: holding["shares"] for name, holding in holdings.items()})
    prices = {name: holding["price"] for name, holding in holdings.items()}
    weights: dict[str, float] = {}
    for date, invested_value in records:
        while fills and fills[-1][0] >= date:
            _, name, filled, prices[name] = fills.pop()
            shares[name] -= filled
        for name, holding in holdings.items():
            prices[name] = holding["closes"].get(date, prices[name])
        values = {
            name: quantity * prices[name] for name, quantity in shares.items() if quantity > 1e-9
        }
        if total := sum(values.values()):
            weights = {name: value / total for name, value in values.items()}
        positions = {
            name: weight * invested_value for name, weight in weights.items() if invested_value > 0
        }
        database.execute(
            "UPDATE equity SET positions = ? WHERE date = ?", (json.dumps(positions), date)
        )
    return bool(len(records) == database.execute("SELECT count(*) FROM equity").fetchone()[0])
