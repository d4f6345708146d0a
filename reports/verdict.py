"""The verdict on a run: its return, whether it is a win, and its Sharpe difference."""

import math
from collections.abc import Mapping
from typing import Any

from ..formats import format_decimal, format_returns, get_benchmark_label

FAILURE_MESSAGES = {
    "hindsight": "it uses future prices",
    "costs": "costs are not counted",
    "fill": "trades fill at the deciding close",
    "total_return": "the benchmark omits dividends or interest",
    "wealth": "it did not end with more wealth",
    "interval": "the Sharpe difference is not statistically significant",
    "delistings": "the result does not hold if each delisted or suspended position loses 30%",
}


def format_verdict(summary: Mapping[str, Any], subject: str = "it", trial_count: int = 1) -> str:
    """State the result of a run, and each condition for a win that it fails.

    Args:
        summary: A run's metrics, with those of `Evidence.evaluate`.
        subject: The noun phrase for the run in the sentence.
        trial_count: The number of strategies or settings that the interval is adjusted for.
    """
    benchmark = get_benchmark_label(summary)
    prefix = "With no costs" if summary["costs"] == "none" else "After costs"
    if summary["costs"] == "none" and summary.get("financing_costs"):
        prefix = "With financing but no trading costs"
    prefix = "With hindsight" if summary["hindsight"] else prefix
    returns = format_returns(subject, summary["wealth"], benchmark, summary["benchmark_wealth"])
    if summary["outperforms_benchmark"]:
        conclusion = f"It beat {benchmark}, and the difference is statistically significant"
    else:
        conclusion = f"No win is claimed: {_describe_failures(summary)}"
    difference, interval = format_sharpe_difference(summary)
    if interval and not _is_tie(summary):
        interval += f", adjusted for {trial_count:,} trials" * (trial_count > 1)
        if summary["failed_conditions"][-1:] == ["interval"]:
            conclusion += f" ({difference}; {interval})"
        else:
            conclusion += f". The Sharpe difference is {difference} ({interval})"
    if date := summary.get("bankruptcy_date"):
        conclusion = f"No win is claimed: it went bankrupt on {date}"
    if date := summary.get("depletion_date"):
        returns += f", and withdrawals depleted the account on {date}"
    return f"{prefix}{',' * (subject != 'it')} {returns}. {conclusion}."


def format_sharpe_difference(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return the Sharpe ratio minus the benchmark's, and its interval or an empty string."""
    if (value := summary["sharpe_difference"]) is None:
        return format_decimal(None), ""
    low, high = summary["sharpe_difference_low"], summary["sharpe_difference_high"]
    interval = "" if low is None else f"95% confidence interval {low:+z.2f} to {high:+z.2f}"
    return f"{value:+z.2f}", interval


def _is_tie(summary: Mapping[str, Any]) -> bool:
    has_same_wealth = math.isclose(summary["wealth"], summary["benchmark_wealth"], rel_tol=1e-9)
    return has_same_wealth and not summary["sharpe_difference"]


def _describe_failures(summary: Mapping[str, Any]) -> str:
    if _is_tie(summary):
        return "it is a tie"
    texts, high = dict(FAILURE_MESSAGES), summary["sharpe_difference_high"]
    if high is None:
        texts["interval"] = "the returns are too few or too steady for a confidence interval"
    elif high < 0:
        texts["interval"] = "the Sharpe difference is significantly negative"
    *leading_reasons, last_reason = (texts[condition] for condition in summary["failed_conditions"])
    return f"{', '.join(leading_reasons)}, and {last_reason}" if leading_reasons else last_reason
