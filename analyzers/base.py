"""The base class of the public analyzers."""

from collections.abc import Mapping
from typing import cast

from ..backtrader_adapter.recorder import Recorder
from ..compiled import Times
from ..core.calendar import Calendar
from ..core.interest import Rate
from ..feeds.rates import load_rate, resolve_risk_free_rate


class MeasureAnalyzer[Analysis: Mapping[str, object]](Recorder):
    """Reports annualised measures. `Analysis` is the return type of `get_analysis`.

    Args:
        periods_per_year: By default counted from the dates.
        risk_free_rate: A number, "tbill", a file or a Series. By default the higher of the bond's
            and the cash's rate, else Treasury bills, or 0 if the dates are nominal.
    """

    def start(self) -> None:
        if self.p.risk_free_rate is not None:
            self.p.risk_free_rate = load_rate(self.p.risk_free_rate)
        super().start()

    def get_risk_free_rate(
        self, account_rates: list[Rate | None], times: Times, calendar: Calendar
    ) -> Rate:
        return resolve_risk_free_rate(self.p.risk_free_rate, account_rates, times, calendar)

    def compute_metrics(self) -> Analysis:
        raise NotImplementedError

    def get_analysis(self) -> Analysis:
        """Return the measures of the bars so far."""
        return cast(Analysis, super().get_analysis())
