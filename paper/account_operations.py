"""Operations on an account between steps. Each returns a message that describes the change."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.membership import Membership
from ..core.parameters import number
from ..core.prices import DateLike, parse_period_end, parse_timestamp
from ..errors import SettingError, make_unknown_name_error
from ..formats import format_count
from .account import AccountError, AccountPath, AccountStore, open_for_update, open_read_only
from .pending_rebalance import estimate_orders_from_state
from .records import Action, EquityRecord, Event, State, Step

MAX_WITHDRAWAL_FRACTION = 0.9
"""The largest fraction of equity that sales may fund, since prices can fall before the fill."""
VENUE_CASH_HINT = (
    "A broker sets its paper balance. To trade less, give --param allocation=0.5; for another "
    "balance, open or reset a paper account there."
)
OPTIONS_WITH_TICKERS = (
    "tickers",
    "symbol",
    "split",
    "param",
    "commission",
    "benchmark",
    "borrow_fee",
    "max_weight",
)
SETTINGS_WITHOUT_TICKERS = ("strategy", "code", "broker", "fill")


def deposit(path: AccountPath, amount: float) -> str:
    """Deposit cash in a local account. The next fill buys the present weights with it.

    Args:
        path: The account file.
        amount: A positive amount of cash.

    Returns:
        A confirmation message.

    Raises:
        SettingError: `amount` is not a positive number.
        AccountError: The account cannot be read or is not local.
    """
    return move_cash(path, _require_positive(amount))


def withdraw(path: AccountPath, amount: float) -> str:
    """Withdraw from a local account's cash or, if that is insufficient, at the next fill.

    Args:
        path: The account file.
        amount: A positive amount of cash.

    Returns:
        A confirmation message.

    Raises:
        SettingError: `amount` is not a positive number.
        AccountError: The account is not local, or the withdrawal needs sales and exceeds 90% of
            equity.
    """
    return move_cash(path, -_require_positive(amount))


def move_cash(path: AccountPath, amount: float, is_by_owner: bool = True) -> str:
    """Deposit the signed `amount`. A rewind repeats this only if `is_by_owner`."""
    with open_existing_for_update(path) as (account, state):
        _require_local(state, VENUE_CASH_HINT)
        return _move_cash(account, state, amount, is_by_owner)


def pause_account(account: AccountStore, state: State) -> None:
    """Set all targets to 0 and save. A local account sells at its next fill."""
    if not state.paused:
        account.add_event(Event(state.newest, "sell-all", "Everything is to be sold."))
    state.paused, state.pending_rebalance = True, {}
    state.stage = "rebalance" if state.is_local else "done"
    for holding in state.holdings.values():
        holding.target = 0.0
    _save_action(account, state, "sell-all")


def check_not_closed(state: State) -> None:
    if state.closure:
        raise AccountError(
            f"The account is {state.closure}, and holds nothing. Start another account, or go back "
            "with `paper rewind`."
        )


def check_no_action_skipped(account: AccountStore, step: Step) -> None:
    """Raise `AccountError` if `step` passes over the date of an action that a rewind has undone."""
    for date, kind, _ in account.read_pending_actions().values():
        if step.new_bars > 1 and date < step.date:
            raise AccountError(
                f"The {kind} of {date} must be repeated on its date after the rewind. Step with "
                "--catch-up or, in Python, one bar at a time."
            )


def repeat_actions(account: AccountStore, state: State, step: Step) -> None:
    """Apply the owner's actions up to `state.newest` that a rewind has undone."""
    for row_id, (date, kind, amount) in account.read_pending_actions().items():
        if date > state.newest:
            return
        account.delete_action(row_id)
        try:
            if kind == "sell-all":
                pause_account(account, state)
            elif kind == "resume":
                _resume_account(account, state)
            else:
                _move_cash(account, state, amount, is_by_owner=True)
        except AccountError as error:
            step.needs_attention = True
            account.record_event(step, "skipped", f"The {kind} of {date} is not repeated. {error}")
            account.save(state)
        else:
            step.notes.append(f"The {kind} of {date} is repeated after the rewind.")
        step.orders = [order for order in account.read_orders(state.newest) if order.is_open]


def rename(path: AccountPath, old: str, new: str) -> str:
    """Rename a ticker in the records and stored options of an account.

    Args:
        path: The account file.
        old: The current ticker.
        new: The new ticker.

    Returns:
        A confirmation message.

    Raises:
        SettingError: `old` is unknown, or `new` is blank or already in the account.
        AccountError: The account cannot be read, or has open orders at a broker.
    """
    with open_existing_for_update(path) as (account, state):
        if old not in state.holdings:
            raise make_unknown_name_error("asset", old, state.holdings)
        if new in state.holdings or not new.strip():
            raise SettingError(f"new must be a name that is not in the account, not {new!r}.")
        if not state.is_local and any(order.is_open for order in account.read_orders(state.newest)):
            raise AccountError("The account has open orders. Step it until they have ended.")
        account.rename_asset(old, new, partial(_rename_in_state, old=old, new=new))
        state = _rename_in_state(state, old, new)
        account.add_event(Event(state.newest, "rename", text := f"{old} is now {new}.", new))
        account.save(state)
    return text


def rename_members(
    members: Membership, former_names: Mapping[str, str], assets: Sequence[str]
) -> Membership:
    """Return `members` with each former name replaced, unless it is one of `assets` again."""
    new_names = {old: new for old, new in former_names.items() if old not in assets}
    names = [*assets, *new_names]
    tickers = [
        new_names.get(names[column], ticker) if column >= 0 else ticker
        for ticker, column in zip(members.tickers, members.find_columns(names), strict=True)
    ]
    return replace(members, tickers=tickers)


def resume(path: AccountPath) -> str:
    """Resume trading after `sell_all`, with a rebalance on the next bar.

    Args:
        path: The account file.

    Returns:
        A confirmation message.

    Raises:
        AccountError: The account cannot be read or is not paused.
    """
    with open_existing_for_update(path) as (account, state):
        return _resume_account(account, state)


def rewind(path: AccountPath, to: DateLike, discard_actions: bool = False) -> str:
    """Restore a local account to an earlier step, after saving a backup copy.

    Later steps repeat the deposits, withdrawals, `sell_all` and `resume` on their dates.

    Args:
        path: The account file.
        to: A date. The last step on or before it is restored.
        discard_actions: Do not repeat those actions.

    Returns:
        A confirmation message that names the backup file.

    Raises:
        AccountError: The account is not local, or has no earlier step on or before `to`.
    """
    with open_existing_for_update(path) as (account, state):
        _require_local(state, "A broker's trades cannot be undone.")
        dates, cutoff = account.read_snapshot_dates(), parse_period_end(to)
        earlier_dates = [date for date in dates if parse_timestamp(date, "date") <= cutoff]
        if not earlier_dates or earlier_dates[-1] == state.newest:
            raise AccountError(
                f"The account can go back to bars from {dates[0]} on, and is now at {state.newest}."
            )
        file = Path(path).expanduser()
        backup_paths = (file.with_name(f"{file.name}.{index}.bak") for index in range(1, 10**6))
        account.copy_to(backup_path := next(item for item in backup_paths if not item.exists()))
        restored = account.read_snapshot(earlier_dates[-1])
        restored.benchmark_history, restored.stepped_on = state.benchmark_history, state.stepped_on
        restored.former_names = state.former_names
        account.delete_after(restored.newest, discard_actions)
        text = f"The account went back from {state.newest} to {restored.newest}."
        account.add_event(Event(restored.newest, "rewind", text))
        # The next step may have moved a flow from or to this close.
        last_record = account.read_equity_records(restored.newest)[0]
        record = last_record.with_deposit(restored.deposits - last_record.deposits)
        account.save(restored, estimate_orders_from_state(restored), [record])
        if action_count := len(account.read_pending_actions()):
            count_text = format_count(action_count, "later action")
            text += f" `paper step --catch-up` repeats your {count_text} on the same dates."
    return f"{text} The previous file is saved as {backup_path}."


@contextmanager
def open_existing_for_update(path: AccountPath) -> Iterator[tuple[AccountStore, State]]:
    with open_read_only(path) as account:
        account.require_state()  # validate `path` before a lock file is created
    with open_for_update(path) as account:
        yield account, account.require_state()


def _move_cash(account: AccountStore, state: State, amount: float, is_by_owner: bool) -> str:
    check_not_closed(state)
    available_equity, records = state.equity - state.withdrawal, []
    kind, verb = ("deposit", "deposited") if amount > 0 else ("withdrawal", "withdrawn")
    if amount > 0 or (-amount <= state.cash - state.withdrawal and -amount < available_equity):
        state.cash, state.deposits = state.cash + amount, state.deposits + amount
        state.credited += amount
        records.append(account.read_equity_records(state.newest)[-1].with_deposit(amount))
        text = f"{abs(amount):,.2f} was {verb}."
        account.add_event(Event(state.newest, kind, text, amount=amount))
    elif state.withdrawal - amount <= MAX_WITHDRAWAL_FRACTION * state.equity:
        state.withdrawal -= amount
        text = f"{state.withdrawal:,.2f} will be withdrawn at the next fill, which sells for it."
    else:
        raise AccountError(
            f"The account is worth {available_equity:,.2f}, and at most "
            f"{MAX_WITHDRAWAL_FRACTION:.0%} of it can be raised by sales. For more, use `paper "
            "sell-all` first, and leave some cash."
        )
    _save_action(account, state, kind if is_by_owner else None, amount, records)
    return text


def _resume_account(account: AccountStore, state: State) -> str:
    if not state.paused:
        raise AccountError("The account is not paused, so there is nothing to resume.")
    state.paused, state.forces_rebalance, state.compared_from = False, True, ""
    state.stage, state.pending_rebalance = "done", {}  # cancel any pending liquidation
    account.add_event(Event(state.newest, "resume", text := "Trading resumes on the next bar."))
    _save_action(account, state, "resume")
    return text


def _save_action(
    account: AccountStore,
    state: State,
    kind: str | None,
    amount: float = 0.0,
    records: Iterable[EquityRecord] = (),
) -> None:
    """Save `state`. For a local account, also log an action of `kind` and resize its orders."""
    if not state.is_local:
        account.save(state)
        return
    if kind:
        account.add_action(Action(state.newest, kind, amount))
    old_orders = [order for order in account.read_orders(state.newest) if order.is_open]
    account.save(state, estimate_orders_from_state(state), records, removed=old_orders)


def _require_positive(amount: float) -> float:
    if not number(above=0).is_valid(amount):
        raise SettingError(f"amount must be a number above 0, not {amount!r}.")
    return float(amount)


def _require_local(state: State, hint: str) -> None:
    if not state.is_local:
        raise AccountError(f"This operation requires a local account. {hint}")


def _rename_in_state(state: State, old: str, new: str) -> State:
    name_pattern = re.compile(rf"(?<![^\s,;=@:]){re.escape(old)}(?![^\s,;=@:])")

    def replace_name(value: Any) -> Any:
        if isinstance(value, dict):
            return {replace_name(key): replace_name(item) for key, item in value.items()}
        if isinstance(value, list):
            return [replace_name(item) for item in value]
        return name_pattern.sub(lambda _: new, value) if isinstance(value, str) else value

    if tickers := state.command.get("tickers"):
        state.command["tickers"] = tickers.upper()
    for key in state.command.keys() & OPTIONS_WITH_TICKERS:
        state.command[key] = replace_name(state.command[key])
    for key in state.settings.keys() - SETTINGS_WITHOUT_TICKERS:
        state.settings[key] = replace_name(state.settings[key])
    state.holdings = {
        new if name == old else name: holding for name, holding in state.holdings.items()
    }
    for key in ("pending_rebalance", "benchmark_history", "last_decision"):
        setattr(state, key, replace_name(getattr(state, key)))
    former_names = {name: replace_name(value) for name, value in state.former_names.items()}
    state.former_names = former_names | {old: new}
    return state
