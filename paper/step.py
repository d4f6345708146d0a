"""A paper step: replay the history, check for changes, settle earlier orders and place new ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.interest import compute_mean_rate
from ..core.market_data import SUSPENDED, UNLISTED, MarketData
from ..core.prices import format_timestamp, parse_timestamp
from ..errors import SettingError
from ..feeds.rates import resolve_risk_free_rate
from ..research.cerebro_benchmark import simulate_benchmark_on_market
from ..research.user_code import compute_code_digest
from . import jumps
from .account import (
    AccountError,
    AccountPath,
    AccountStore,
    open_for_update,
    open_read_only,
    record_failures,
)
from .account_operations import check_no_action_skipped, rename_members, repeat_actions
from .backend import Backend, Session
from .clock import set_exchange_calendar
from .implementation_shortfall import ShortfallTracker
from .inputs import StepInputs, StepOptions
from .records import EquityRecord, State, Step, StoredBenchmark
from .replay import Replay
from .revisions import (
    Revisions,
    check_complete,
    find_last_processed_row,
    find_revisions,
    find_row_index,
    format_newest_bar,
    make_missing_price_error,
)
from .settings import (
    ACCEPT_CHANGES_OPTION,
    Settings,
    collect_settings,
    describe_changes,
    has_older_decisions,
)


class StepOutcome(NamedTuple):
    step: Step
    state: State
    """The account's state after the step. A dry run does not save it."""
    records: list[EquityRecord]


def step_account(
    path: AccountPath,
    inputs: StepInputs,
    backend: Backend,
    options: StepOptions,
    replay: Replay | None = None,
) -> StepOutcome:
    """Take one step of the account at `path`, which the first step creates.

    Args:
        replay: The result of `create_replay`, if the caller has run the rule on earlier bars.

    Raises:
        SettingError: `backend` cannot trade `inputs`.
        AccountError: The settings, prices or positions fail a check that `options` do not waive.
        VenueError: The venue is unreachable or rejects a request.
    """
    with record_failures(path, options.dry_run):
        return _take_step(
            path, inputs, backend, options, replay or create_replay(path, inputs, backend)
        )


def _take_step(
    path: AccountPath, inputs: StepInputs, backend: Backend, options: StepOptions, replay: Replay
) -> StepOutcome:
    if not replay.runner.needs.ledger:
        replay.decide(None)  # before the lock is taken and the venue's clock is read
    step = Step(format_newest_bar(inputs.market))
    with open_for_update(path, options.dry_run) as account:
        state = account.read_state() or replay.initial_state
        if state.opened != replay.initial_state.opened:
            raise AccountError("Another step has just opened this account. Step again.")
        repeat_actions(account, state, step)  # in case the last step was interrupted before this
        with backend.open_session(inputs, options, replay, account, state, step) as session:
            _run_session(session)
        repeat_actions(account, state, step)
        return StepOutcome(step, state, account.read_equity_records())


def create_replay(path: AccountPath, inputs: StepInputs, backend: Backend) -> Replay:
    """Validate `inputs` against the account at `path`, and return a replay that has not started."""
    if inputs.rule.needs.future:
        raise SettingError(
            f"{inputs.rule.get_label()} is a hindsight benchmark: it reads future prices, so a "
            "paper account cannot trade it."
        )
    with open_read_only(path) as account:
        state = account.read_state()
        if state and (kind := state.settings["broker"]) != backend.kind:
            raise AccountError(
                f"{path} is an account at the {kind} broker, not {backend.kind}. Give another file."
            )
        market, fill = backend.resolve_trading(inputs, account)
    for bars in (market, inputs.market):
        set_exchange_calendar(bars, backend.calendar)
    if state is not None:
        _check_member_names(inputs.market, state.former_names)
    else:
        state = _create_state(inputs)
        backend.fund_account(state, inputs.market)
    return Replay(inputs, market, fill, state)


def _check_member_names(market: MarketData, former_names: Mapping[str, str]) -> None:
    """Raise `AccountError` if the members name a renamed asset only by a former name."""
    if market.members is None or not former_names:
        return
    renamed_members = rename_members(market.members, former_names, market.assets)
    for old, new in zip(market.members.tickers, renamed_members.tickers, strict=True):
        if new not in market.members.tickers:
            raise AccountError(
                f"members still names {old}, so {new} would be sold. Rename it in members too."
            )


def _create_state(inputs: StepInputs) -> State:
    market, start = inputs.market, inputs.trade_from
    bar, next_day = (
        format_newest_bar(market),
        market.times[len(market) - 1] + np.timedelta64(1, "D"),
    )
    if start is not None and parse_timestamp(start, "trade_from") > next_day:
        raise SettingError(
            f"trade_from is {start}, after the newest bar, {bar}, on which trading would start. "
            "Leave out trade_from, or run again once the prices reach that date."
        )
    first_bar = format_timestamp(market.times[0])
    return State({}, bar, bar, first_bar, len(market), starting_cash=0.0, cash=0.0)


def _run_session(session: Session) -> None:
    inputs, options, replay = session.inputs, session.options, session.replay
    account, state, step, market = session.account, session.state, session.step, session.market
    is_new, last_processed_row = state.is_new, find_last_processed_row(market, state)
    step.new_bars = 1 if is_new else session.newest_row - last_processed_row
    check_no_action_skipped(account, step)
    revisions = find_revisions(inputs.market, state.holdings)
    strategy = inputs.strategy
    code_digest = compute_code_digest(strategy.classes, strategy.parameters.get("policy"))
    other_settings = session.get_settings() | ({"code": code_digest} if code_digest else {})

    if not is_new:
        settings = collect_settings(inputs, market, last_processed_row) | other_settings
        changes = _find_strategy_changes(session, settings, last_processed_row)
        if changes:
            state.forces_rebalance, state.pending_rebalance, state.compared_from = True, {}, ""
        changes += _find_history_changes(market, state, revisions, last_processed_row)
        _accept_changes(changes, account, step, options.accept_changes)
    session.check_calendar()
    if not options.allow_missing:
        check_complete(inputs.market, 0 if is_new else last_processed_row)
        if inputs.stale_observed_assets:
            raise make_missing_price_error(inputs.stale_observed_assets[0], step.date)
    shares_by_asset = {name: holding.shares for name, holding in state.holdings.items()}
    _check_jumps(inputs, revisions, shares_by_asset, account, step, options.adjusted)

    state.settings = collect_settings(inputs, market, session.newest_row) | other_settings
    state.first_bar, state.bars = format_timestamp(market.times[0]), last_processed_row + 1
    state.command = options.command or state.command
    state.nominal_year, state.buy_and_hold = market.calendar.nominal_year, inputs.rule.buy_and_hold
    state.benchmark_history = _simulate_benchmark(options, inputs, replay, state.opened)
    tracker = ShortfallTracker(inputs, replay, account, state)
    session.settle_and_order(last_processed_row, revisions)
    replay.decide(account)
    if step.new_bars:
        step.notes += replay.runner.rule.get_run_notes()
    step.notes += _describe_idle_positions(market, state, replay.runner.start is not None)
    if not (state.paused or state.closure):
        state.backtest = tracker.compare_with_backtest()
    account.save_changes(state)


def _find_strategy_changes(session: Session, settings: Settings, row: int) -> list[str]:
    """Describe the changes to the stored settings or, without any, to the decision at `row`."""
    state, strategy = session.state, session.inputs.strategy
    if changes := describe_changes(state.settings, settings, strategy):
        return changes
    if not has_older_decisions(state.settings) or state.paused or state.forces_rebalance:
        return []
    if session.replay.reproduces_decision(session.account, state, row):
        return []
    return [
        f"this version of btfolio gives {strategy.label} other targets than the one that took the "
        "last step (past trades stand; see the changelog)"
    ]


def _find_history_changes(
    market: MarketData, state: State, revisions: Revisions, last_processed_row: int
) -> list[str]:
    changes, first_bar = [], format_timestamp(market.times[0])
    if (first_bar, last_processed_row + 1) != (state.first_bar, state.bars):
        changes.append(
            f"the history up to {state.newest} was {state.bars} bars from {state.first_bar} "
            f"and is now {last_processed_row + 1} from {first_bar}"
        )
    if inconsistent_assets := [
        name
        for name, holding in state.holdings.items()
        if holding.shares and name in revisions and revisions[name].is_inconsistent
    ]:
        changes.append(
            f"the last closes of {', '.join(inconsistent_assets)} changed in a way that no split "
            "or dividend explains"
        )
    return changes


def _accept_changes(changes: list[str], account: AccountStore, step: Step, accept: bool) -> None:
    """Record `changes` as events if `accept` is set, and otherwise raise `AccountError`."""
    if changes and not accept:
        raise AccountError(
            f"Changed since the last step: {'; '.join(changes)}. Undo that, start another "
            f"account, or continue with the changes by passing {ACCEPT_CHANGES_OPTION} once."
        )
    for change in changes:
        account.record_event(step, "accepted", f"Accepted: {change}.")


def _check_jumps(
    inputs: StepInputs,
    revisions: Revisions,
    shares_by_asset: Mapping[str, float],
    account: AccountStore,
    step: Step,
    accept: bool,
) -> None:
    suspect_jumps = list(jumps.find_new_jumps(inputs.market, revisions, shares_by_asset))
    suspect_jumps = jumps.exclude_bundled_jumps(suspect_jumps, inputs.source)
    if suspect_jumps := jumps.filter_unconfirmed_jumps(suspect_jumps, account, step, accept):
        raise jumps.make_jump_error(suspect_jumps)


def _simulate_benchmark(
    options: StepOptions, inputs: StepInputs, replay: Replay, opened: str
) -> StoredBenchmark:
    """Simulate the benchmark from the bar `opened`, for `paper status`, which reads no prices."""
    market = inputs.market
    rows = slice(find_row_index(market, opened), len(market))
    history = simulate_benchmark_on_market(
        options.benchmark,
        market,
        rows,
        fill=replay.ledger.fill,
        schedule=inputs.schedule,
        targets=replay.runner.targets,
        read_other_prices=inputs.read_other_prices,
        allow_missing=options.allow_missing,
    )
    times, rates = market.times[rows], (inputs.bond_rate, market.cash_rate)
    seconds = times.astype("M8[s]").astype(np.int64)
    suspended_assets = np.flatnonzero(market.find_suspended_assets())
    return {
        "name": history.label,
        "times": seconds.tolist(),
        "values": history.values.tolist(),
        "stale_times": seconds[~history.common_bars].tolist(),
        "is_total_return": history.is_total_return,
        "suspended_assets": [market.assets[asset] for asset in suspended_assets],
        "risk_free_rate": compute_mean_rate(
            resolve_risk_free_rate(None, rates, times, market.calendar), times
        ),
    }


def _describe_idle_positions(market: MarketData, state: State, has_started: bool) -> list[str]:
    """Return notes on why the account, or one of its positions, is not being traded."""
    notes, row = [], len(market) - 1
    if state.paused:
        notes.append("The account stays in cash until `paper resume`.")
    if not has_started:
        notes.append("No asset has finished its warm-up or is a member, so nothing is decided.")
    suspended_mask = market.status[row] & (SUSPENDED | UNLISTED) == SUSPENDED
    for asset in np.flatnonzero(suspended_mask & (state.get_shares(market.assets) != 0)).tolist():
        since = format_timestamp(market.times[market.find_last_priced_row(row, asset)])
        notes.append(
            f"{market.assets[asset]} has not traded since {since}, and its position is carried "
            "at that price. If it is delisted, remove it from the data and pass "
            f"{ACCEPT_CHANGES_OPTION}."
        )
    return notes
