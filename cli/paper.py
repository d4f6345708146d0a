"""The `paper` commands."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import click

from ..errors import BtfolioError
from ..reports.account_text import (
    describe_checks,
    describe_status,
    describe_status_rows,
    describe_step,
    write_status_report,
)
from . import options as shared
from .help import Command
from .printing import print_json, print_lines
from .terminal import show_progress
lazy from ..files import check_writable
lazy from ..paper import account_operations, account_status, export_account, liquidation
lazy from ..paper.account import describe_error, record_failures
lazy from ..paper.export import read_balances
lazy from ..paper.records import Step
lazy from ..paper.status import list_account_inputs
lazy from ..paper.venues.venue import WAIT_SECONDS
lazy from .paper_check import run_checks
lazy from .paper_step import run_step

REPORT_FILL_COUNT = 1000


def _require_one_account(
    context: click.Context, option: click.Parameter, accounts: tuple[str, ...]
) -> str | None:
    if len(accounts) > 1:
        raise click.BadParameter(f"{context.info_name} takes one account, not {len(accounts)}.")
    return accounts[0] if accounts else None


ACCOUNT_SETTINGS: dict[str, Any] = {"metavar": "FILE", "multiple": True}
account_option = click.option(
    "--account",
    required=True,
    callback=_require_one_account,
    help="The account file.",
    **ACCOUNT_SETTINGS,
)
accounts_option = click.option(
    "--account",
    "accounts",
    required=True,
    help="The account file; repeat for several.",
    **ACCOUNT_SETTINGS,
)
wait_option = click.option(
    "--wait",
    type=click.FloatRange(0, 3600),
    metavar="SECONDS",
    help="How long a broker's orders get to fill.  [default: 120]",
)
broker_options = shared.combine_options(
    click.option(
        "--broker", type=shared.make_choice("local", "alpaca", "ibkr"), help="[default: local]"
    ),
    click.option("--holdings", metavar="FILE", help="Open a local account from its positions."),
    shared.calendar_option,
    click.option("--symbol", metavar="ASSET=SYMBOL", multiple=True, help="Its name at a broker."),
    click.option("--bond-fund", metavar="SYMBOL", help="At a broker, hold this for the bond."),
    click.option(
        "--feed",
        type=shared.make_choice("sip", "iex", "yahoo"),
        help="Whose bars --tickers are.  [default: the broker's own]",
    ),
    click.option("--host", help="Where TWS or IB Gateway runs.  [default: this machine]"),
    click.option(
        "--port",
        type=click.IntRange(1, 65535),
        metavar="N",
        help="Its port: 4002 for IB Gateway.  [default: 7497]",
    ),
    click.option("--ib-account", metavar="DU...", help="Which, if the login has several."),
    wait_option,
)
step_options = shared.combine_options(
    click.option("--strategy", metavar="NAME", help="A name from `list`, or FILE.py:Class."),
    shared.parameter_options,
    shared.data_options,
    shared.cost_options,
    shared.benchmark_option,
    broker_options,
)


@click.group(short_help="Paper-trade a strategy, on a local account or at a broker.")
def paper() -> None:
    """Paper-trade a strategy day after day: locally, at Alpaca or at Interactive Brokers."""


paper.command_class = Command


@paper.command(short_help="Settle earlier orders, and order for the newest bar.")
@accounts_option
@step_options
@click.option("--dry-run", is_flag=True, help="Print the orders and change nothing.")
@click.option("--catch-up", is_flag=True, help="Locally, take a step for each bar that is new.")
@click.option(
    "--accept-changes", is_flag=True, help="Adopt changed settings, history or positions."
)
@shared.allow_missing_option
@shared.json_option
def step(accounts: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Learn from new bars, settle earlier orders, and order the rebalance for the newest bar.

    The first step opens the account and remembers its options; later ones need only --account.
    At a broker, --fill close trades shortly before the close. Locally, prices without opens fill
    at the next close. The exit status is 1 whenever a person must act. Several accounts are
    stepped in turn, and the failure of one does not stop the others.
    """

    def step_one_account(account: str) -> dict[str, Any]:
        with record_failures(account, options["dry_run"]), show_progress():
            return _convert_step(run_step(account, options))

    results, failure = [], _convert_step(Step("", needs_attention=True)) | {"date": None}
    for result in _map_accounts(step_one_account, accounts, as_json, failure):
        results.append(result)
        label = f"{result['account']}: " * (len(accounts) > 1)
        if not (as_json or result["error"]):
            first_line, *lines = describe_step(result, options["dry_run"])
            print_lines(label + first_line, *lines)
        _print_notes(result["notes"], label)
    if as_json:
        print_json(results if len(accounts) > 1 else results[0])
    _exit_if(any(result["needs_attention"] for result in results))


@paper.command(short_help="Test an account's set-up, without placing an order.")
@click.option(
    "--account",
    callback=_require_one_account,
    help="Use this account's options.",
    **ACCOUNT_SETTINGS,
)
@step_options
@shared.json_option
def check(account: str | None, as_json: bool, **options: Any) -> None:
    """Test the connection, the account, the symbols, quotes, bars, calendar and order sizes.

    Give the options of the first step, or an existing --account. No order is placed and no account
    is changed. The exit status is 1 if a check fails.
    """
    with show_progress():
        results = [result._asdict() for result in run_checks(account, options)]
    has_failure = any(result["outcome"] == "failed" for result in results)
    if as_json:
        print_json({"passed": not has_failure, "checks": results})
    else:
        print_lines(*describe_checks(results))
    _exit_if(has_failure)


@paper.command(short_help="Show positions, orders, fills and performance.")
@accounts_option
@click.option(
    "--fills",
    type=click.IntRange(0, 10**9),
    metavar="N",
    default=20,
    show_default=True,
    help="How many of the latest fills and events to show.",
)
@shared.json_option
@click.option("--report", metavar="FILE.html", help="Also write this page.")
def status(accounts: tuple[str, ...], fills: int, as_json: bool, report: str | None) -> None:
    """Show positions, orders, performance and the gap to a backtest, as of the last step.

    Several accounts are shown as a table with a row for each.
    """
    if report and len(accounts) > 1:
        raise click.UsageError("--report takes one --account.")
    statuses = list(
        _map_accounts(lambda account: dict(account_status(account, fills)), accounts, as_json, {})
    )
    if report:
        (account,) = accounts
        check_writable(report, inputs=list_account_inputs(account))
        full_status = dict(account_status(account, max(fills, REPORT_FILL_COUNT)))
        write_status_report(full_status, read_balances(account), account, report)
    if as_json:
        print_json(statuses if len(accounts) > 1 else statuses[0])
    elif len(accounts) > 1:
        print_lines(*describe_status_rows(statuses))
    else:
        print_lines(*describe_status(statuses[0]))
    _exit_if(any(result["error"] for result in statuses))


@paper.command()
@account_option
@click.argument("amount", type=float)
def deposit(account: str, amount: float) -> None:
    """Pay money into a local account."""
    print_lines(account_operations.deposit(account, amount))


@paper.command()
@account_option
@click.argument("amount", type=float)
def withdraw(account: str, amount: float) -> None:
    """Take money out of a local account, selling if need be."""
    print_lines(account_operations.withdraw(account, amount))


@paper.command()
@account_option
@click.argument("old")
@click.argument("new")
def rename(account: str, old: str, new: str) -> None:
    """Follow a ticker to its new name."""
    print_lines(account_operations.rename(account, old, new))


@paper.command("sell-all")
@account_option
@wait_option
@shared.json_option
def sell_all(account: str, wait: float | None, as_json: bool) -> None:
    """Sell everything, and stay in cash until `resume`."""
    result = _convert_step(liquidation.sell_all(account, WAIT_SECONDS if wait is None else wait))
    if as_json:
        print_json(result)
    elif lines := describe_step(result, dry_run=False)[2:]:
        print_lines(*lines)
    _print_notes(result["notes"])
    _exit_if(result["needs_attention"])


@paper.command()
@account_option
def resume(account: str) -> None:
    """Trade again after `sell-all`."""
    print_lines(account_operations.resume(account))


@paper.command()
@account_option
@click.argument("date")
@click.option("--discard-actions", is_flag=True, help="Do not repeat later deposits and pauses.")
def rewind(account: str, date: str, discard_actions: bool) -> None:
    """Put a local account back as it stood on DATE."""
    print_lines(account_operations.rewind(account, date, discard_actions))


@paper.command()
@account_option
@click.option("--out", metavar="DIR", required=True, help="Where to write the files.")
def export(account: str, out: str) -> None:
    """Write equity, positions, orders and events as CSV."""
    print_lines(*map(str, export_account(account, out)))


def _map_accounts(
    action: Callable[[str], dict[str, Any]],
    accounts: tuple[str, ...],
    as_json: bool,
    failure: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """Yield the result of `action` for each account, with the keys "account" and "error".

    If `action` raises, print the error and yield the keys of `failure`. With a single account,
    print that result if `as_json`, and re-raise.
    """
    for account in accounts:
        try:
            result = action(account) | {"account": account, "error": None}
        except Exception as error:
            result = failure | {"account": account, "error": describe_error(error)}
            if len(accounts) == 1:
                if as_json:
                    print_json(result)
                raise
            trace = [] if isinstance(error, BtfolioError) else [traceback.format_exc()]
            print_lines(*trace, f"{account}: Error: {result['error']}", err=True)
        yield result


def _convert_step(step_result: Step) -> dict[str, Any]:
    """Return `step_result` as a JSON-serializable dict."""
    return asdict(step_result) | {
        key: [order.to_dict() for order in getattr(step_result, key)] for key in ("fills", "orders")
    }


def _print_notes(notes: list[str], label: str = "") -> None:
    for note in dict.fromkeys(notes):
        print_lines(f"{label}Note: {note}", err=True)


def _exit_if(has_failure: bool) -> None:
    if has_failure:
        raise click.exceptions.Exit(1)
