"""Formatting of numbers and run assumptions, for the terminal and for reports."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

UNDEFINED = "n/a"
MARKET_LABEL = "equal-weight buy-and-hold"
MAX_PERCENT_WEALTH = 100
"""A larger wealth is written as a multiple, not as a gain in per cent."""
FILLS = {
    "close": "at the close that each decision is based on",
    "open": "at the open after each decision",
    "next-close": "at the close after each decision",
}


def format_multiple(value: float | None) -> str:
    """Format a wealth multiple, as in 14.50, 0.6839 or 6.40e15."""
    if value is None:
        return UNDEFINED
    if value == 0:
        return "0"
    if 1e-3 <= value < 1e5:
        return f"{value:#.4g}".rstrip(".") if value < 1e3 else f"{value:,.0f}"
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def format_change(wealth: float | None) -> str:
    """Format `wealth` as an explicit gain or loss, as in "lost 99.9%"."""
    if wealth is None:
        return UNDEFINED
    if wealth >= MAX_PERCENT_WEALTH:
        return f"grew {format_multiple(wealth)}-fold"
    if wealth < 5e-4:
        return "lost over 99.9%" if wealth else "lost 100%"
    gain = wealth - 1
    return f"{'lost' if gain < 0 else 'gained'} {abs(gain):,.{0 if gain >= 1 else 1}%}"


def format_returns(subject: str, wealth: float, benchmark: str, benchmark_wealth: float) -> str:
    """Compare two wealths in one clause, both in per cent or both as multiples."""
    if max(wealth, benchmark_wealth) < MAX_PERCENT_WEALTH:
        return (
            f"{subject} {format_change(wealth)}, while {benchmark} "
            f"{format_change(benchmark_wealth)}"
        )
    return (
        f"{subject} ended with a wealth of {format_multiple(wealth)}, against "
        f"{format_multiple(benchmark_wealth)} for {benchmark}"
    )


def format_wealths(*wealths: float | None) -> list[str]:
    """Format wealths that are shown side by side, all in per cent or all as multiples."""
    if all((wealth or 0) < MAX_PERCENT_WEALTH for wealth in wealths):
        return [format_change(wealth) for wealth in wealths]
    return [UNDEFINED if wealth is None else f"{format_multiple(wealth)}x" for wealth in wealths]


def format_percent(value: float | None, digits: int = 1) -> str:
    return (
        UNDEFINED if value is None else f"{value:z,.{digits}%}" if value < 1e4 else f"{value:.2g}x"
    )


def format_decimal(value: float | None, digits: int = 2) -> str:
    return UNDEFINED if value is None else f"{value:z,.{digits}f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_truncated_list(names: Sequence[str], limit: int = 3, total: int | None = None) -> str:
    """Join the first `limit` of `names`, and append the count of the rest of `total`."""
    omitted_count = (total or len(names)) - limit
    return ", ".join(names[:limit]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def format_setting(value: object) -> str:
    return f"{value:.7g}" if isinstance(value, float) else format_object(value)


def format_object(value: object) -> str:
    """Return the text of `value` without memory addresses, which differ between processes."""
    return value if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def format_settings(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={format_setting(value)}" for key, value in params.items())


def format_label(name: str, hindsight: bool) -> str:
    return f"{name} (hindsight)" if hindsight else name


def format_assumptions(summary: Mapping[str, Any]) -> dict[str, str]:
    """Format the assumptions by label. `summary` has a result's `assumptions` and `measures`."""
    title = format_label(summary["strategy"], summary["hindsight"])
    dates_label = "Nominal dates" if summary["nominal_dates"] else "Dates"
    periods_per_year = f"{summary['periods_per_year']:,.2f}".rstrip("0").rstrip(".")
    periods = f"{format_count(summary['periods'], 'period')} at {periods_per_year} a year"
    rate, bond_rate = summary["cash_rate"], summary["mean_bond_rate"]
    cash_text = format_percent(summary["mean_cash_rate"], 2) + f" ({rate})" * isinstance(rate, str)
    currency = f" in {summary['currency']}" if summary["currency"] else ""
    members = f", while members of {summary['members']}" if summary["members"] else ""
    return {
        "Strategy": f"{title} {format_settings(summary['params'])}".strip(),
        "Data": f"{summary['data']}: {format_count(summary['assets'], 'asset')}{currency}{members}",
        dates_label: f"{summary['start']} to {summary['end']}, {periods}",
        "Fill": FILLS[summary["fill"]],
        "Costs": summary["costs"],
        **({"Cash earns": cash_text} if rate else {}),
        **({"Bond earns": format_percent(bond_rate, 2)} if bond_rate is not None else {}),
        **_format_terms(summary),
        "Risk-free rate": format_risk_free_rate(summary),
    }


def _format_terms(summary: Mapping[str, Any]) -> dict[str, str]:
    terms = {}
    if (fee := summary.get("borrow_fee")) is not None:
        fee_text = "by asset" if isinstance(fee, dict) else format_percent(fee, 2)
        terms["Financing"] = (
            f"borrow fee {fee_text}, margin rate {format_percent(summary['mean_margin_rate'], 2)}, "
            f"maintenance margin {format_percent(summary['maintenance_margin'], 0)}"
        )
    if flows := summary.get("cash_flows"):
        growth = summary["cash_flow_growth"]
        terms["Cash flows"] = flows + f", indexed by {format_percent(growth)} a year" * bool(growth)
    return terms


def format_account_rows(summary: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return the label, value and detail of each measure of an account's margin and cash flows."""
    rows = []
    if "final_balance" in summary:
        deposits, date = summary["net_deposits"], summary["depletion_date"]
        detail = (
            f"after net {'withdrawals' if deposits < 0 else 'deposits'} of {abs(deposits):,.0f}"
        )
        detail += f"; depleted on {date}" * bool(date)
        rate = format_percent(summary["money_weighted_return"])
        rows.append(("Final balance", f"{summary['final_balance']:,.0f}", detail))
        rows.append(("Money-weighted return", rate, "a year; the other returns are time-weighted"))
    if "max_gross_exposure" in summary:
        date = summary["bankruptcy_date"]
        detail = f"at most, with {format_count(summary['margin_calls'], 'margin call')}"
        detail += f"; bankrupt on {date}" * bool(date)
        costs = f"{summary['financing_costs']:,.0f}"
        rows.append(("Gross exposure", format_percent(summary["max_gross_exposure"], 0), detail))
        rows.append(("Financing costs", costs, "in borrow fees and margin interest"))
    return rows


def format_risk_free_rate(summary: Mapping[str, Any]) -> str:
    """Format the mean annual rate, with the name of its series if it has one."""
    source = summary["risk_free_source"]
    name = "Treasury bills" if source == "tbill" else source
    return format_percent(summary["risk_free_rate"], 2) + (f" ({name})" if name else "")


def get_benchmark_label(summary: Mapping[str, Any]) -> str:
    """Return the name of a summary's benchmark for use in a sentence."""
    if summary["benchmark"] != "market":
        return str(summary["benchmark"])
    return "the stock" if "beside" in summary and "sleeves" not in summary else MARKET_LABEL


def format_amount(amount: float | None) -> str:
    """Format `amount` to 3 digits, as in 12.3 million. None is above every size tested."""
    if amount is None:
        return "over 1e15"
    for unit, suffix in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if amount >= unit:
            return f"{float(f'{amount / unit:.3g}'):,g} {suffix}"
    return f"{float(f'{amount:.3g}'):,.0f}"


def format_sleeve_shares(sleeves: Mapping[str, float], limit: int = 6) -> str:
    """Format the names and shares of the `limit` largest `sleeves`."""
    ranked = sorted(sleeves.items(), key=lambda item: -item[1])
    texts = [f"{name} {share:.1%}" for name, share in ranked]
    return "; ".join(texts[:limit]) + f"; and {len(texts) - limit} more" * (len(texts) > limit)


def format_capacity(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a summary's capacity, and the explanation that follows it."""
    benchmark = "the benchmark, which pays no impact"
    if (capacity := summary["capacity"]) == 0:
        return "none", f"at no size tested is it ahead of {benchmark}"
    if capacity is None:
        return format_amount(capacity), f"even at that size it is ahead of {benchmark}"
    return format_amount(
        capacity
    ), f"the largest starting value found at which it is ahead of {benchmark}"


def format_ahead_ranges(summary: Mapping[str, Any], limit: int = 2) -> str:
    """Format the cost rates, in basis points, at which a run is ahead of its benchmark."""
    spans = [
        " to ".join(dict.fromkeys(f"{bps:,g}" for bps in span))
        for span in summary["ahead_bps_ranges"]
    ]
    return format_truncated_list(spans, limit) or (
        "tie" if summary["ties_at_every_rate"] else "none"
    )


def format_break_even(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a summary's break-even cost, and the explanation that follows it."""
    ranges, bps = summary["ahead_bps_ranges"], summary["break_even_bps"]
    if not summary["break_even_searched"]:
        outcome = f"at {format_ahead_ranges(summary)} bp a side" if ranges else "at none"
        return "not searched", f"of the few rates tested, it is ahead {outcome}"
    if summary["ties_at_every_rate"]:
        return "none", "it ties with the benchmark at every rate tested"
    if not ranges:
        tested = f"from 0 to {summary['max_tested_bps']:,g} bp a side"
        return "none", f"it is ahead at no rate tested, {tested}"
    explanation = f"it is ahead at {format_ahead_ranges(summary, limit=4)} bp a side"
    explanation += ", of the rates tested" * summary["trades_depend_on_costs"]
    if len(ranges) > 1:
        return "several", explanation
    if bps is None:
        return "none", explanation
    return f"{bps:,.1f} bp" if bps >= 1 else f"{bps:.2g} bp", explanation
