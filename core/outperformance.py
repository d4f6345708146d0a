"""The conditions under which a run may claim to have beaten its benchmark."""

from dataclasses import dataclass
from typing import NamedTuple

from ..compiled import Floats
from .measure_types import OutperformanceMeasures
from .measures import EquityCurve
from .significance import SharpeDifference

STRESS_DELISTING_RETURN = -0.3
"""Prices do not distinguish a takeover from a bankruptcy, so a win must hold with this return."""
RELATIVE_TOLERANCE = 1e-9


def apply_delisting_return(
    curve: EquityCurve, weights: Floats, delisting_return: float = STRESS_DELISTING_RETURN
) -> EquityCurve:
    """Return `curve` with `delisting_return` applied to the given fraction of equity on each bar.

    Args:
        weights: For each bar, the summed weight of the delisted or suspended positions.
    """
    return curve.with_values(curve.values * (1 + delisting_return * weights).cumprod())


class Comparison(NamedTuple):
    """An account against its benchmark, over the same bars."""

    wealth: float
    benchmark_wealth: float
    significance: SharpeDifference

    def find_failed_conditions(self, critical_value: float) -> list[str]:
        """Return the names of the conditions that are not met.

        "wealth" requires a higher final wealth than the benchmark's. "interval" requires the
        confidence interval of the Sharpe difference to be above 0.

        Args:
            critical_value: Widens the interval to this many standard errors on each side.
        """
        lower_bound = self.significance.get_metrics(critical_value)["sharpe_difference_low"]
        conditions = {
            "wealth": self.wealth > self.benchmark_wealth * (1 + RELATIVE_TOLERANCE),
            "interval": lower_bound is not None and lower_bound > 0,
        }
        return [name for name, is_met in conditions.items() if not is_met]


@dataclass(frozen=True)
class Evidence:
    """Everything that a claimed win depends on."""

    comparison: Comparison
    hindsight: bool
    has_costs: bool
    fills_after_decision: bool
    has_total_return_benchmark: bool
    stressed_comparison: Comparison | None = None
    """With `STRESS_DELISTING_RETURN` on each delisting of unknown return, if there is one."""

    def evaluate_conditions(self, critical_value: float = 0.0) -> OutperformanceMeasures:
        """Return the Sharpe difference with its interval, and whether a win is claimed.

        `failed_conditions` lists any of "hindsight", "costs", "fill", "total_return", "wealth" and
        "interval". If those all hold, it may list "delistings".

        Args:
            critical_value: Widens the interval to this many standard errors on each side, to allow
                for the number of strategies tried.
        """
        conditions = {
            "hindsight": not self.hindsight,
            "costs": self.has_costs,
            "fill": self.fills_after_decision,
            "total_return": self.has_total_return_benchmark,
        }
        failed = [name for name, is_met in conditions.items() if not is_met]
        failed += self.comparison.find_failed_conditions(critical_value)
        stressed = self.stressed_comparison
        if not failed and stressed and stressed.find_failed_conditions(critical_value):
            failed.append("delistings")
        return {
            **self.comparison.significance.get_metrics(critical_value),
            "outperforms_benchmark": not failed,
            "failed_conditions": failed,
        }
