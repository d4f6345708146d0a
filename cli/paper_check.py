"""The `paper check` command, which takes the options of `paper step`."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from ..paper.checks import LOCAL_CHECKS, VENUE_CHECKS, Checklist, CheckResult
from ..paper.liquidation import VENUES
from ..paper.revisions import check_final
from ..paper.venues.bars import NO_BARS_HINT, NO_BARS_TEXT
from ..paper.venues.ibkr.gateway import HOST, PORT
from ..paper.venues.symbols import resolve_symbols
from ..paper.venues.venue import Venue
from ..research.run import Run
from .options import Options
from .paper_step import StepCommand, parse_symbols, parse_tickers

CHECK_FLAGS = {"dry_run": True, "allow_missing": False, "accept_changes": False, "catch_up": False}


def run_checks(account: str | None, raw_options: Options) -> list[CheckResult]:
    """Check the set-up of `account`, which need not exist, or of a new account if it is None."""
    with ExitStack() as stack:
        new_account = str(Path(stack.enter_context(TemporaryDirectory())) / "new-account")
        command = StepCommand(account or new_account, raw_options | CHECK_FLAGS)
        options, run = command.options, None
        is_local = options["broker"] == "local"
        checklist = Checklist(LOCAL_CHECKS if is_local else VENUE_CHECKS)
        venue = None if is_local else _connect_venue(options, checklist, stack)
        if not (venue or is_local):
            return checklist.get_results()
        options["allow_missing"] = not is_local  # so that one symbol's bars cannot stop the rest
        with checklist.catch_failure("bars"):
            prices, keywords = command.load_arguments()
            run = Run.from_options(command.strategy, prices, **keywords)
            if failures := [note for note in prices.notes if NO_BARS_TEXT in note]:
                checklist.add_result("bars", "failed", failures[0], NO_BARS_HINT)
            else:
                checklist.check_bars(run.market)
        if venue:
            with checklist.catch_failure("symbols"):
                symbols = checklist.check_symbols(venue, _list_symbols(options, type(venue), run))
                with checklist.catch_failure("quotes"):
                    checklist.check_quotes(venue, symbols, options["fill"] == "close")
        if run is None:
            return checklist.get_results()
        if is_local:
            with checklist.catch_failure("calendar"):
                check_final(run.market, options["calendar"])
                checklist.add_result("calendar", "passed", "The newest bar is final.")
        options["allow_missing"] = checklist.has_failure
        with checklist.catch_failure("order sizes"):
            if venue and options["fill"]:  # outside its window, such a step sizes no orders
                command.take_step(run, prices, keywords)
                command = StepCommand(new_account, options | {"fill": None})
            checklist.check_order_sizes(*command.take_step(run, prices, keywords), venue)
        return checklist.get_results()


def _connect_venue(options: Options, checklist: Checklist, stack: ExitStack) -> Venue | None:
    """Connect until `stack` closes, and check the account. Return None if that is impossible."""
    address = {"host": options["host"] or HOST, "port": options["port"] or PORT}
    with checklist.catch_failure("connection"):
        venue = stack.enter_context(VENUES[options["broker"]].connect(options | address, ""))
        checklist.check_account(venue)
        return venue
    return None


def _list_symbols(options: Options, venue_class: type[Venue], run: Run | None) -> dict[str, str]:
    """Return the symbol of each asset of `run`, and of each ticker, which may lack bars."""
    overrides, assets = parse_symbols(options), run.market.assets if run else []
    symbols = {
        name: overrides.get(name, venue_class.to_symbol(name)).upper()
        for name in parse_tickers(options)
        if name not in assets
    }
    if run:
        overrides = {name: symbol for name, symbol in overrides.items() if name not in symbols}
        run_symbols = resolve_symbols(run.market, venue_class, overrides, options["bond_fund"])
        symbols = {name: symbol for name, symbol in run_symbols.items() if symbol} | symbols
    return symbols
