"""The status of an account: positions, targets, orders and performance."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from ..backtrader_adapter.executor import LIVE_DEVIATION
from ..compiled import Floats, Times
from ..core import measures
from ..core.calendar import DAYS_PER_YEAR, Calendar
from ..core.cash_flows import compute_money_weighted_return
from ..core.interest import Rate, RateSeries
from ..core.measures import Measures
from ..core.outperformance import Comparison, Evidence, apply_delisting_return
from ..core.pending_rebalance import DEFERRED
from ..core.prices import format_timestamp
from ..core.significance import bootstrap_sharpe_difference
from ..feeds.rates import resolve_risk_free_rate
from ..files import resolve_paths
from ..reports.verdict import format_verdict
from ..research.summary import FlowMeasures, MarginAndFlowMeasures, MarginMeasures
from .account import AccountPath, open_read_only, read_stored_state
from .implementation_shortfall import compute_wealth
from .records import EquityRecord, Event, OrderDict, State

RECENT_FILLS = 20
ALERT_KINDS = ("stopped", "unfilled", "missed", "skipped", "margin call")
FILE_OPTIONS = (
    "index",
    "members",
    "groups",
    "fx_rates",
    "cash_rate",
    "bond_rate",
    "margin_rate",
    "benchmark",
)


class EventDict(TypedDict):
    """The fields of an `Event`."""

    date: str
    kind: str
    text: str
    asset: str | None
    amount: float | None


class BacktestComparison(TypedDict):
    """A backtest of the account's bars, and the `gap` to the account's wealth by cause."""

    start: str
    end: str
    fill: str
    wealth: float
    account_wealth: float
    gap: dict[str, float]
    history: dict[str, float]


class AccountStatus(MarginAndFlowMeasures):
    """The result of `account_status`. An optional key is absent until a step has computed it."""

    settings: dict[str, object]
    opened: str
    date: str
    equity: float
    cash: float
    starting_cash: float
    deposits: float
    withdrawal_pending: float
    paused: bool
    positions: dict[str, float]
    prices: dict[str, float]
    weights: dict[str, float]
    targets: dict[str, float]
    rebalance_pending: bool
    open_orders: list[OrderDict]
    orders_are_estimates: bool
    fills: list[OrderDict]
    fill_count: int
    events: list[EventDict]
    event_count: int
    alerts: list[str]
    wealth: float | None
    cagr: float | None
    periods: int
    annual_return: float | None
    volatility: float | None
    sharpe: float | None
    risk_free_rate: float
    risk_free_source: str | None
    notes: list[str]
    max_drawdown: float | None
    costs_paid: float
    sleeves: NotRequired[dict[str, float]]
    floor_reference_wealth: None
    max_realized_weight: float
    delisted_weight: float
    benchmark: NotRequired[str]
    benchmark_wealth: NotRequired[float]
    sharpe_difference: NotRequired[float | None]
    sharpe_difference_low: NotRequired[float | None]
    sharpe_difference_high: NotRequired[float | None]
    outperforms_benchmark: NotRequired[bool]
    failed_conditions: NotRequired[list[str]]
    tracking_error: NotRequired[float | None]
    information_ratio: NotRequired[float | None]
    verdict: NotRequired[str]
    benchmark_history: NotRequired[dict[str, float]]
    backtest: NotRequired[BacktestComparison]
    history: dict[str, float]


def account_status(path: AccountPath, fills: int = RECENT_FILLS) -> AccountStatus:
    """Return the status that `paper status --json` prints, reading only the account file.

    Args:
        path: The account file.
        fills: The number of latest fills and events to include.

    Returns:
        A JSON-serializable dict of positions, targets, orders, events and performance metrics.

    Raises:
        AccountError: The account does not exist or cannot be read.
    """
    with open_read_only(path) as account:
        account.check_intact()
        state, events = account.require_state(), account.read_events()
        recent_orders, completed_orders = (
            account.read_orders(state.newest),
            account.read_completed_orders(fills),
        )
        records, fees = account.read_equity_records(), account.read_total_fees()
        fill_count = account.count_completed_orders()
    dates = np.array([record.date for record in records])
    calendar, wealth, times = (
        Calendar(state.nominal_year),
        compute_wealth(records),
        dates.astype("M8[us]"),
    )
    rate = _get_risk_free_rate(state, times, calendar)
    curve = measures.EquityCurve(times, wealth, None, rate, calendar)
    has_deferred_orders = any(status == DEFERRED for _, status in state.pending_rebalance.values())
    delisted_weights = _get_delisted_weights(records, events)
    risk_metrics, equity = measures.compute_sharpe(curve), state.equity
    holdings = {
        name: holding
        for name, holding in state.holdings.items()
        if holding.shares or holding.target
    }
    years = calendar.to_days(times) / DAYS_PER_YEAR
    account_measures = {**_measure_margin(state, records), **_measure_flows(state, records, years)}
    status = {
        "settings": state.settings,
        "opened": state.opened,
        "date": state.newest,
        "equity": equity,
        "cash": state.cash,
        "starting_cash": state.starting_cash,
        "deposits": state.deposits,
        "withdrawal_pending": state.withdrawal,
        "paused": state.paused,
        "positions": {name: holding.shares for name, holding in holdings.items() if holding.shares},
        "prices": {name: holding.price for name, holding in holdings.items()},
        "weights": {
            name: holding.shares * holding.price / (equity or np.inf)
            for name, holding in holdings.items()
        },
        "targets": {name: holding.target for name, holding in holdings.items()},
        "rebalance_pending": state.stage != "done" or has_deferred_orders,
        "open_orders": [order.to_dict() for order in recent_orders if order.is_open],
        "orders_are_estimates": state.is_local,
        "fill_count": fill_count,
        "event_count": len(events),
        "alerts": [e.text for e in events if e.kind in ALERT_KINDS and e.date >= state.newest],
        "fills": [order.to_dict() for order in completed_orders],
        "events": [event._asdict() for event in events[max(len(events) - fills, 0) :]],
        **measures.compute_growth(curve),
        **{
            key: risk_metrics[key]
            for key in ("annual_return", "volatility", "sharpe", "risk_free_rate")
        },
        "risk_free_source": str(rate) if isinstance(rate, RateSeries) else None,
        "notes": _collect_notes(state, rate, times),
        "max_drawdown": measures.compute_max_drawdown(curve)["max_drawdown"],
        "costs_paid": fees + sum(record.financing for record in records),
        **({"sleeves": state.sleeves} if state.sleeves else {}),
        "floor_reference_wealth": None,
        "max_realized_weight": max(
            max(map(abs, record.get_position_values().values()), default=0) / record.equity
            for record in records
            if record.equity
        ),
        **account_measures,
        "delisted_weight": float(delisted_weights.sum()),
        **_compare_with_benchmark(state, curve, delisted_weights, account_measures),
        **({"backtest": _format_backtest(state.backtest)} if state.backtest else {}),
        "history": dict(zip(dates.tolist(), (wealth * records[0].equity).tolist(), strict=True)),
    }
    return cast(AccountStatus, status)


def _measure_margin(state: State, records: list[EquityRecord]) -> MarginMeasures:
    if not state.uses_margin:
        return {}
    exposures = [
        sum(map(abs, record.get_position_values().values())) / record.equity
        for record in records
        if record.equity
    ]
    maintenance_margin = state.settings["maintenance_margin"]
    return {
        "max_gross_exposure": max(exposures),
        "financing_costs": sum(record.financing for record in records),
        "margin_calls": sum(exposure * maintenance_margin > 1 for exposure in exposures),
        "bankruptcy_date": _find_closing_date(records) if state.closure == "bankrupt" else None,
    }


def _measure_flows(state: State, records: list[EquityRecord], years: Floats) -> FlowMeasures:
    """Measure an account that has had a deposit or a withdrawal. `years` dates the `records`."""
    deposits, flows = np.array([(record.deposits, record.flow) for record in records]).T
    if not deposits.any():
        return {}
    amounts = np.diff(deposits, prepend=0.0)
    if state.settings.get("fill") == "close":  # such a flow is dated at the previous close
        amounts += np.diff(flows, append=0.0)
    amounts[0] += records[0].equity - deposits[0]
    return {
        "final_balance": state.equity,
        "net_deposits": state.deposits,
        "money_weighted_return": compute_money_weighted_return(
            np.append(years, years[-1]), np.append(amounts, -records[-1].equity)
        ),
        "depletion_date": _find_closing_date(records) if state.closure == "depleted" else None,
    }


def _find_closing_date(records: list[EquityRecord]) -> str:
    return next(record.date for record in records if not record.equity)


def _get_risk_free_rate(state: State, times: Times, calendar: Calendar) -> Rate:
    """Resolve the default rate. Of a bond's or cash's series, the file has only the mean."""
    rates = [state.settings[key] for key in ("bond rate", "cash rate")]
    if state.benchmark_history and any(isinstance(rate, str) for rate in rates):
        rates = [state.benchmark_history["risk_free_rate"]]
    return resolve_risk_free_rate(None, rates, times, calendar)


def _collect_notes(state: State, rate: Rate, times: Times) -> list[str]:
    notes = rate.describe_extension(times) if isinstance(rate, RateSeries) else []
    if state.closure:
        notes.append(f"The account is {state.closure}, and takes no more steps.")
    if state.sleeves and "parameter floor" in state.settings:
        notes.append(f"No floor is in force, because {LIVE_DEVIATION}.")
    return notes


def _get_delisted_weights(records: list[EquityRecord], events: list[Event]) -> Floats:
    """Return, per record, the weight liquidated at a last price since the previous record."""
    weights, dates = np.zeros(len(records)), [record.date for record in records]
    for event in events:
        if event.kind == "delisted" and event.amount and event.date <= dates[-1]:
            row = max(int(np.searchsorted(dates, event.date)), 1)
            weights[row] += event.amount / records[row - 1].equity
    return weights


def _compare_with_benchmark(
    state: State, curve: measures.EquityCurve, delisted_weights: Floats, account_measures: Measures
) -> dict[str, Any]:
    """Compare the account with its stored benchmark. Return {} if none is stored."""
    if not (stored := state.benchmark_history):
        return {}
    times = np.array(stored["times"], "M8[s]")
    final_mask = curve.times <= max(times[-1], curve.times[0])  # today's bar may be provisional
    curve = replace(curve, times=curve.times[final_mask], values=curve.values[final_mask])
    rows = np.searchsorted(times, curve.times, side="right") - 1
    values = np.array(stored["values"])[np.maximum(rows, 0)]
    values /= values[0]
    is_common = ~np.isin(curve.times, np.array(stored["stale_times"], "M8[s]"))
    is_common |= is_common.sum() < 2

    def compare(account: measures.EquityCurve) -> Comparison:
        significance = bootstrap_sharpe_difference(account.select(is_common), values[is_common])
        return Comparison(float(account.values[-1]), float(values[-1]), significance)

    # A step cannot tell a suspension from a delisting, so a carried position is stressed too.
    at_risk = delisted_weights[final_mask]
    for name in state.holdings.keys() & stored["suspended_assets"]:
        holding = state.holdings[name]
        at_risk[-1] += holding.shares * holding.price / (state.equity or np.inf)
    stressed = apply_delisting_return(curve, at_risk)
    costs = state.settings["costs"] if state.is_local else "real"
    evidence = Evidence(
        compare(curve),
        hindsight=False,
        has_costs=costs != "none",
        fills_after_decision=not (state.is_local and state.settings["fill"] == "close"),
        has_total_return_benchmark=stored["is_total_return"],
        stressed_comparison=compare(stressed) if at_risk.any() else None,
    )
    metrics = {
        "benchmark": stored["name"],
        "benchmark_wealth": float(values[-1]),
        **evidence.evaluate_conditions(),
        **measures.compute_tracking(curve.select(is_common), values[is_common]),
    }
    text = format_verdict(
        metrics
        | {"costs": costs, "hindsight": False, **account_measures}
        | measures.compute_growth(curve)
    )
    if not final_mask.all():
        text += f" That is up to {format_timestamp(curve.times[-1])}, the last finished bar."
    history = dict(zip(map(format_timestamp, curve.times), values.tolist(), strict=True))
    return metrics | {"verdict": text, "benchmark_history": history}


def _format_backtest(backtest: dict[str, Any]) -> dict[str, Any]:
    dates = map(format_timestamp, np.array(backtest["times"], "M8[s]"))
    metrics = {key: value for key, value in backtest.items() if key not in ("times", "values")}
    return metrics | {"history": dict(zip(dates, backtest["values"], strict=True))}


def list_account_inputs(path: AccountPath) -> tuple[Path, ...]:
    """Return the paths of the account file and of the files that its steps read."""
    command = state.command if (state := read_stored_state(path)) else {}
    strategy_stem = command.get("strategy", "").rpartition(".py")[0]
    sources = [*command.get("data", ()), *(command.get(key) for key in FILE_OPTIONS)]
    sources += command.get("cash_flows", ())
    sources += [text.partition("=")[2] for text in command.get("param", ())]
    sources = [name for name in sources if isinstance(name, str)]
    directories = [Path(name) for name in sources if name and Path(name).is_dir()]
    directory_files = (
        file for directory in directories for file in directory.iterdir() if file.suffix != ".html"
    )
    return resolve_paths(
        path, *filter(None, [*sources, strategy_stem and f"{strategy_stem}.py"]), *directory_files
    )
