"""The `paper step` command, run from its options merged with those stored in the account."""

import os
from typing import Any

import pandas as pd

from ..core.config import RATE_OPTIONS
from ..errors import SettingError
from ..feeds import BUNDLED, Prices, load_members
from ..paper import alpaca_prices, ib_prices
from ..paper.account import read_stored_state
from ..paper.account_operations import rename_members
from ..paper.broker import BROKERS, PaperBroker
from ..paper.records import State, Step
from ..paper.revisions import check_recent
from ..paper.run_step import step_run
from ..research.run import Run
from ..strategies import find_strategy
from .options import Options, parse_pairs, read_run_arguments
from .paths import resolve_option_paths

FLAG_OPTIONS = ("dry_run", "accept_changes", "allow_missing", "adjusted")
TRANSIENT_OPTIONS = (*FLAG_OPTIONS[:3], "catch_up", "holdings", "start", "end")
# Giving a key's option discards the stored values of the options that it maps to.
SUPERSEDED_OPTIONS = {
    "data": ("tickers", "feed"),
    "tickers": ("data", "columns", "filter", "date_format", "ratios", "returns", "split"),
    "cost_bps": ("commission",),
    "commission": ("cost_bps",),
}
VENUE_OPTIONS, CONNECTION_OPTIONS = ("symbol", "bond_fund", "wait"), ("host", "port", "ib_account")
LOCAL_OPTIONS = (
    "cash",
    "cash_rate",
    "impact",
    "delisting_return",
    "calendar",
    "holdings",
    "catch_up",
    "currency",
    "fx_rates",
    "asset_currencies",
)
UNSUPPORTED_OPTIONS = {
    "local": (*VENUE_OPTIONS, *CONNECTION_OPTIONS),
    "alpaca": (*LOCAL_OPTIONS, *CONNECTION_OPTIONS),
    "ibkr": LOCAL_OPTIONS,
}


class StepCommand:
    """The options of a step on `account`: `raw_options`, merged with the stored ones."""

    def __init__(self, account: str, raw_options: Options) -> None:
        self._account, self._raw_options = account, raw_options
        self.state = state = read_stored_state(account)
        self._command = _merge_options(account, raw_options, state.command if state else {})
        start = raw_options["start"] or (state and state.first_bar)
        self.options: Options = raw_options | self._command | {"start": start}
        self.strategy = find_strategy(self.options["strategy"])

    def load_arguments(self) -> tuple[Prices, Options]:
        """Return the prices and the keywords of the run."""
        stored_names = [
            key.replace("filter", "filters")
            for key in self._command
            if not self._raw_options.get(key)
        ]
        prices, keywords = _load_step_arguments(self.options, self.state, stored_names)
        if self.options["holdings"]:
            self.options |= {"holdings": keywords.pop("holdings"), "cash": None}
        if self.state and self.state.former_names and keywords.get("members"):
            members = load_members(keywords["members"])
            keywords["members"] = rename_members(members, self.state.former_names, prices.assets)
        return prices, keywords

    def take_step(self, run: Run, prices: Prices, keywords: Options) -> tuple[Step, State]:
        """Step on the last bar of `run`, which was built from `prices` and `keywords`."""
        # The stored --adjusted applies to the history only; each new jump requires the flag again.
        options = self.options | {"adjusted": self._raw_options["adjusted"]}
        broker = _build_broker(self._account, options, self._command, run)
        observed = run.observed and prices.select(run.observed.assets)
        return step_run(run, broker, options["fill"] and keywords["fill"], observed)


def run_step(account: str, raw_options: Options) -> Step:
    command = StepCommand(account, raw_options)
    state, options = command.state, command.options
    prices, keywords = command.load_arguments()
    new_dates = prices.dates[prices.dates > pd.Timestamp(state.newest)] if state else prices.dates
    end_dates: list[pd.Timestamp | None] = [None]
    if options["catch_up"] and state:
        if options["dry_run"]:
            raise SettingError("--catch-up saves each step, so it cannot be used with --dry-run.")
        end_dates = [*new_dates[:-1], None]
    combined_step = Step("")
    for end in end_dates:
        prices_to_date = prices.between(end=end)
        run = Run.from_options(command.strategy, prices_to_date, **keywords)
        step, stepped_state = command.take_step(run, prices_to_date, keywords)
        combined_step = combined_step.merge_with(step)
        if stepped_state.closure:
            break
    if state is None:
        combined_step.notes += [*prices.notes, *getattr(options["holdings"], "notes", ())]
    else:  # notes on older bars were printed by earlier steps
        new_days = new_dates.strftime("%Y-%m-%d")
        combined_step.notes += [
            note for note in prices.notes if any(day in note for day in new_days)
        ]
    return combined_step


def _merge_options(account: str, raw_options: Options, stored_options: Options) -> Options:
    """Merge `raw_options` into `stored_options`. Return the options to store, paths absolute."""
    new_options: Options = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in raw_options.items()
        if key not in TRANSIENT_OPTIONS and value is not None and value is not False and value != ()
    }
    if raw_options["holdings"]:  # then the cash is part of the opening holdings
        new_options.pop("cash", None)
    if "data" in new_options:
        new_options["data"] = [_resolve_source(source) for source in new_options["data"]]
    for key in new_options.keys() & {"index", "members", "groups", "fx_rates"}:
        new_options[key] = _resolve_source(new_options[key])
    for key in new_options.keys() & {*RATE_OPTIONS, "benchmark"}:
        new_options[key] = _resolve_if_file(new_options[key])
    if "cash_flows" in new_options:
        new_options["cash_flows"] = [*map(_resolve_if_file, new_options["cash_flows"])]
    if "param" in new_options:
        parsed_params = parse_pairs(new_options["param"], "--param")
        for key in parsed_params.keys() & {"weights", "scores", "policy", "features"}:
            parsed_params[key] = _resolve_if_file(parsed_params[key])
        new_options["param"] = [f"{key}={text}" for key, text in parsed_params.items()]
    if ".py" in new_options.get("strategy", ""):
        new_options["strategy"] = _resolve_source(new_options["strategy"])
    superseded_keys = {
        old_key for key in new_options for old_key in SUPERSEDED_OPTIONS.get(key, ())
    }
    if new_options.get("strategy", stored_options.get("strategy")) != stored_options.get(
        "strategy"
    ):
        superseded_keys.add("param")
    if any(
        new_options.get(key, old) != old for key in RATE_OPTIONS if (old := stored_options.get(key))
    ):
        superseded_keys |= {"rate_unit", "rate_period", "rate_column"}  # they described that file
    retained_options = {
        key: value for key, value in stored_options.items() if key not in superseded_keys
    }
    # A parameter can be given as an option or with --param; the newer value takes precedence.
    stored_params, params = (
        parse_pairs(options.get("param", ()), "--param")
        for options in (retained_options, new_options)
    )
    command = {
        key: value for key, value in retained_options.items() if key not in params
    } | new_options
    params = {key: text for key, text in stored_params.items() if key not in new_options} | params
    command["param"] = [f"{key}={text}" for key, text in params.items()]
    if "split" in command:  # splits accumulate across steps, keyed by asset and date
        splits = [*retained_options.get("split", ()), *command["split"]]
        command["split"] = list({text.rpartition(":")[0]: text for text in splits}.values())
    if "strategy" not in command or not command.keys() & {"data", "tickers"}:
        raise SettingError(
            "There is no such account, or it has no stored strategy and prices. To open one, give "
            "--strategy, and --data or --tickers."
        )
    broker_name = command.setdefault("broker", "local")
    if broker_name != stored_options.get("broker", broker_name):
        raise SettingError(
            f"--broker {broker_name} does not match {account}, which is at the "
            f"{stored_options['broker']} broker. Give another --account file."
        )
    if unsupported_keys := [
        key for key in UNSUPPORTED_OPTIONS[broker_name] if key in command or raw_options[key]
    ]:
        hint = " Its cash is the broker's; --param allocation=0.1 trades a tenth." * (
            unsupported_keys[0] == "cash"
        )
        raise SettingError(
            f"--{unsupported_keys[0].replace('_', '-')} is not for the {broker_name} broker.{hint}"
        )
    return command


def _resolve_source(source: str) -> str:
    return source if source.lower() in BUNDLED else os.path.abspath(os.path.expanduser(source))


def _resolve_if_file(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    is_file = os.path.isfile(os.path.expanduser(value))
    return _resolve_source(value) if is_file else resolve_option_paths(value, os.getcwd())


def _load_step_arguments(
    options: Options, state: State | None, stored_names: list[str]
) -> tuple[Prices, Options]:
    broker_name, tickers, feed = options["broker"], options["tickers"], options["feed"]
    if feed and not (tickers and (feed == "yahoo" or broker_name == "alpaca")):
        raise SettingError(
            f"--feed is for --tickers, and sip and iex require --broker alpaca; got --feed {feed} "
            f"with --broker {broker_name}."
        )
    if broker_name != "local" and options["cost_bps"] is None and not options["commission"]:
        options = options | {"commission": [broker_name]}
    if broker_name != "local" and tickers is not None and not (options["data"] or feed == "yahoo"):
        request = parse_tickers(options), options["start"], parse_symbols(options)
        if broker_name == "alpaca":
            bars = alpaca_prices(
                *request, feed=feed or "sip", allow_missing=options["allow_missing"]
            )
        else:
            bars = ib_prices(
                *request, **_select_options(options, (*CONNECTION_OPTIONS, "allow_missing"))
            )
        options = options | {"tickers": None, "data": [bars]}
    prices, keywords = read_run_arguments(options, "", stored_names)
    if broker_name == "local" and tickers and not (options["end"] or options["allow_missing"]):
        check_recent(prices.dates.to_numpy(), options["calendar"])
    # Restore the account's asset order if the file's columns were reordered.
    stored_assets = [
        name for name in (state.settings["assets"] if state else []) if name in prices.assets
    ]
    if stored_assets != sorted(stored_assets, key=prices.assets.index):
        prices = prices.select(list(dict.fromkeys(stored_assets + prices.assets)))
    return prices, keywords


def parse_tickers(options: Options) -> list[str]:
    return str(options["tickers"] or "").upper().replace(",", " ").split()


def parse_symbols(options: Options) -> dict[str, str]:
    parts = [text.partition("=") for text in options["symbol"]]
    if not all(all(part) for part in parts):
        raise SettingError(
            f"--symbol takes ASSET=SYMBOL, such as Apple=AAPL; got {list(options['symbol'])}."
        )
    return {asset.strip(): symbol.strip() for asset, _, symbol in parts}


def _build_broker(account: str, options: Options, command: Options, run: Run) -> PaperBroker:
    settings = {key: options[key] for key in FLAG_OPTIONS} | {
        "command": command,
        "benchmark": run.benchmark,
    }
    if options["broker"] == "local":
        settings |= _select_options(options, ("cash", "holdings", "calendar"))
    else:
        settings |= _select_options(options, ("bond_fund", "wait", *CONNECTION_OPTIONS))
        settings["symbols"] = parse_symbols(options)
    return BROKERS[options["broker"]](account, **settings)


def _select_options(options: Options, keys: tuple[str, ...]) -> Options:
    return {key: options[key] for key in keys if options[key] is not None}
