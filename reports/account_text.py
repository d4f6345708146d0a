"""Terminal text and the HTML report for a paper account and its steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from ..core.config import DEFAULT_CONFIG, LIMIT_OPTIONS
from ..formats import (
    FILLS,
    format_account_rows,
    format_change,
    format_count,
    format_decimal,
    format_multiple,
    format_percent,
    format_risk_free_rate,
    format_settings,
    get_benchmark_label,
)
from .page import Table as PageTable
from .run_text import describe_notes
from .text import format_labelled_rows, format_table, wrap_sentences
lazy from .account import write_account_report

Status = dict[str, Any]
Table = tuple[list[str], list[list[str]]]

BROKER_LABELS = {"alpaca": "Alpaca paper", "ibkr": "Interactive Brokers paper"}
GAP_LABELS = {
    "fill_prices": "Fill prices",
    "fees": "Fees",
    "missed_days": "Missed days",
    "deciding_early": "Deciding before the close",
    "dividends": "Dividends not paid",
    "since_the_close": "Moves since the close",
    "other": "Other, such as idle cash",
}
MIN_GAP_ROWS = 3
ESTIMATE_SUFFIX = " (estimates at the last close)"


def describe_step(step: Mapping[str, Any], dry_run: bool) -> list[str]:
    """Format `step`, the output of `paper step --json`, as terminal lines."""
    new_bars_text = format_count(step["new_bars"], "new bar") if step["new_bars"] else "no new bar"
    tables = {
        "Settled": _build_fills_table(step["fills"]),
        "Orders": _build_orders_table(step["orders"]),
    }
    suffix = "" if step["fills"] or step["orders"] else " Nothing to trade."
    suffix += " This is a dry run: nothing is sent or saved." * dry_run
    return [f"{step['date']}: {new_bars_text}.{suffix}", *_format_tables(tables)]


def describe_trade_list(trade_list: Mapping[str, Any]) -> list[str]:
    """Format `trade_list`, the output of `orders --json`, as terminal lines."""
    rows = [
        [
            order["asset"],
            "buy" if order["shares"] > 0 else "sell",
            format_decimal(abs(order["shares"]), 4).removesuffix(".0000"),
            *(format_decimal(abs(order[key])) for key in ("price", "value", "fee")),
            *(format_percent(order[key]) for key in ("weight", "target")),
        ]
        for order in trade_list["orders"]
    ]
    first_line = (
        f"At the closes of {trade_list['date']} the holdings are worth "
        f"{format_decimal(trade_list['equity'])}."
    )
    if not rows:
        return [f"{first_line} Nothing to trade."]
    header = ["Asset", "Side", "Shares", "Price", "Value", "Fee", "Weight", "Target"]
    cash = trade_list["cash_after"]
    outcome = "is borrowed" if cash < 0 else "in cash is left"
    last_line = f"At these prices, {format_decimal(abs(cash))} {outcome}."
    if {row[1] for row in rows} == {"buy", "sell"}:
        last_line = f"Sell first. {last_line}"
    return [first_line, "", *format_table(header, rows, text_column_count=2), "", last_line]


def describe_status(status: Status) -> list[str]:
    rows = (
        format_labelled_rows(_format_assumptions(status).items()),
        format_labelled_rows(_format_metrics(status).items()),
    )
    verdict_lines = [*wrap_sentences(status["verdict"]), ""] if "verdict" in status else []
    tables = _format_tables(_build_tables(status))
    return [*verdict_lines, *rows[0], "", *rows[1], *tables, *describe_notes(status["notes"])]


def describe_status_rows(statuses: Sequence[Status]) -> list[str]:
    """Format the output of `paper status --json` for several accounts as a table and its alerts."""
    header = ["Account", "Strategy", "Broker", "Date", "State", "Equity", "Wealth", "Benchmark"]
    rows = [
        [status["account"], "", "", "", "error", "", "", ""]
        if status["error"]
        else [
            status["account"],
            status["settings"]["strategy"],
            status["settings"]["broker"],
            status["date"],
            "alert" if status["alerts"] else "paused" if status["paused"] else "trading",
            format_decimal(status["equity"]),
            format_multiple(status["wealth"]),
            format_multiple(status.get("benchmark_wealth")),
        ]
        for status in statuses
    ]
    alerts = [f"{s['account']}: {text}" for s in statuses for text in s.get("alerts", ())]
    return [*format_table(header, rows, text_column_count=5), *[""] * bool(alerts), *alerts]


def describe_checks(results: Sequence[Mapping[str, str]]) -> list[str]:
    """Format the `checks` of `paper check --json` as terminal lines."""
    lines = []
    for result in results:
        prefix = f"{result['outcome']:<9}{result['check']:<15}"
        lines.append(prefix + result["detail"])
        lines += [" " * len(prefix) + result["remedy"]] * bool(result["remedy"])
    return lines


def write_status_report(
    status: Status, balances: tuple[pd.DataFrame, pd.DataFrame], account: str, path: str
) -> None:
    """Write the HTML report of `status`. `balances` is the result of `read_balances`."""
    amounts, positions = (
        table.set_axis(pd.to_datetime(table.index, format="ISO8601")) for table in balances
    )
    equity, benchmarks = _build_time_series(status["history"]), {}
    if "benchmark_history" in status:
        benchmarks[get_benchmark_label(status)] = _build_time_series(status["benchmark_history"])
    tables = _build_tables(status | {key: status[key][::-1] for key in ("fills", "events")})
    write_account_report(
        path,
        title=f"Paper account {Path(account).name}",
        assumptions=_format_assumptions(status),
        figures={"Return": format_change(status["wealth"])} | _format_metrics(status),
        verdict=status.get("verdict", ""),
        notes=status["notes"],
        equity=equity,
        amounts={
            "equity": amounts["equity"],
            "paid in": status["starting_cash"] + amounts["deposits"],
        },
        weights=positions.div(amounts["equity"], axis=0),
        benchmarks=benchmarks,
        backtest=_build_time_series(status["backtest"]["history"])
        if "backtest" in status
        else None,
        tables={
            title: PageTable(
                title,
                header,
                rows,
                text_column_count=_count_text_columns(header),
                is_long=title.startswith("Latest"),
            )
            for title, (header, rows) in tables.items()
            if rows
        },
    )


def _build_time_series(history: Mapping[str, float]) -> pd.Series:
    return pd.Series(list(history.values()), pd.to_datetime(list(history), format="ISO8601"))


def _format_assumptions(status: Status) -> dict[str, str]:
    stored_settings = status["settings"]
    params = {
        key.removeprefix("parameter "): value
        for key, value in stored_settings.items()
        if key.startswith("parameter ") and value is not None
    }
    params |= {
        key: stored_settings[key]
        for key in (*LIMIT_OPTIONS, "resample", "cash_flows")
        if stored_settings.get(key) not in (None, getattr(DEFAULT_CONFIG, key))
    }
    params.pop("groups", None)  # it lists every asset
    params |= stored_settings.get("sleeves", {})
    if stored_settings["broker"] == "local":
        broker = f"local, filling {FILLS[stored_settings['fill']]}"
    else:
        broker = BROKER_LABELS[stored_settings["broker"]] + ", trading near the close" * bool(
            stored_settings.get("fill")
        )
    pending_text = "pending" if status["rebalance_pending"] else "none pending"
    return {
        "Strategy": f"{stored_settings['strategy']} {format_settings(params)}",
        "Broker": broker,
        "Costs": stored_settings["costs"],
        "Dates": f"{status['opened']} to {status['date']}, "
        f"{format_count(status['periods'], 'period')}",
        "Rebalance": "none until `paper resume`" if status["paused"] else pending_text,
    }


def _format_metrics(status: Status) -> dict[str, str]:
    cash_flows = {
        "Paid in, net": status["deposits"],
        "To be withdrawn": status["withdrawal_pending"],
    }
    baseline_wealths = {
        "Benchmark, cost-free": status.get("benchmark_wealth"),
        "Backtest's wealth": status["backtest"]["wealth"]
        if _has_full_period_backtest(status)
        else None,
    }
    return {
        "Equity": format_decimal(status["equity"]),
        "Cash": format_decimal(status["cash"]),
        **{label: format_decimal(amount) for label, amount in cash_flows.items() if amount},
        "Wealth": format_multiple(status["wealth"]),
        **{
            label: format_multiple(wealth)
            for label, wealth in baseline_wealths.items()
            if wealth is not None
        },
        "Volatility": format_percent(status["volatility"]),
        "Sharpe ratio": format_decimal(status["sharpe"]),
        "Risk-free rate": format_risk_free_rate(status),
        "Maximum drawdown": format_percent(status["max_drawdown"]),
        "Costs paid": format_decimal(status["costs_paid"]),
        **{
            label: f"{value} {detail}"
            for label, value, detail in format_account_rows(status)
            if label != "Final balance"
        },
    }


def _build_tables(status: Status) -> dict[str, Table]:
    positions = [
        [
            asset,
            format_decimal(status["positions"].get(asset, 0.0), 4),
            format_decimal(status["prices"][asset]),
            format_decimal(status["weights"][asset] * status["equity"]),
            format_percent(status["weights"][asset]),
            format_percent(target),
        ]
        for asset, target in status["targets"].items()
    ]
    return {
        **_build_gap_table(status),
        "Positions": (["Asset", "Shares", "Price", "Value", "Weight", "Target"], positions),
        "Sleeves": (
            ["Sleeve", "Share"],
            [[name, format_percent(share)] for name, share in status.get("sleeves", {}).items()],
        ),
        "Open orders" + ESTIMATE_SUFFIX * status["orders_are_estimates"]: _build_orders_table(
            status["open_orders"]
        ),
        _format_latest_title(status, "fill"): _build_fills_table(status["fills"]),
        _format_latest_title(status, "event"): (
            ["Date", "Event"],
            [[event["date"], event["text"]] for event in status["events"]],
        ),
    }


def _format_latest_title(status: Status, noun: str) -> str:
    shown_count, total_count = len(status[f"{noun}s"]), status[f"{noun}_count"]
    suffix = f" ({shown_count:,} of {total_count:,}; `paper export` writes all)"
    return f"Latest {noun}s{suffix if shown_count < total_count else ''}"


def _has_full_period_backtest(status: Status) -> bool:
    backtest = status.get("backtest", {})
    return (backtest.get("start"), backtest.get("end")) == (status["opened"], status["date"])


def _build_gap_table(status: Status) -> dict[str, Table]:
    if not (backtest := status.get("backtest")):
        return {}
    gaps = [(label, backtest["gap"][key]) for key, label in GAP_LABELS.items()]
    rows = [
        ("Backtest", backtest["wealth"] - 1),
        *gaps[:MIN_GAP_ROWS],
        *((label, gap) for label, gap in gaps[MIN_GAP_ROWS:] if abs(gap) >= 5e-5),
        ("Account", backtest["account_wealth"] - 1),
    ]
    title = f"From the backtest to the account, {backtest['start']} to {backtest['end']}"
    return {title: (["", "Return"], [[label, f"{gain:+z,.2%}"] for label, gain in rows])}


def _build_orders_table(orders: list[Status]) -> Table:
    rows = [
        [
            order["asset"],
            order["status"],
            order["date"],
            format_decimal(order["shares"], 4),
            format_decimal(order["filled"], 4),
        ]
        for order in orders
    ]
    return ["Asset", "Status", "Decided", "Shares", "Filled"], rows


def _build_fills_table(orders: list[Status]) -> Table:
    rows = [
        [
            order["asset"],
            ": ".join(filter(None, (order["status"], order["reason"]))),
            order["fill_date"] or order["date"],
            format_decimal(order["filled"], 4),
            format_decimal(order["price"]),
            format_decimal(order["price"] and order["price"] * order["filled"]),
            format_decimal(order["fee"]),
        ]
        for order in orders
    ]
    return ["Asset", "Status", "Date", "Shares", "Price", "Value", "Fee"], rows


def _format_tables(tables: dict[str, Table]) -> list[str]:
    return [
        line
        for title, (header, rows) in tables.items()
        if rows
        for line in (
            "",
            title,
            *(f"  {text}" for text in format_table(header, rows, _count_text_columns(header))),
        )
    ]


def _count_text_columns(header: list[str]) -> int:
    """Return the number of leading text columns in the table with `header`."""
    return 2 if header[1] in ("Event", "Status") else 1
