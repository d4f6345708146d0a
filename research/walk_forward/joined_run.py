"""A run that books consecutive segments with different settings in one account."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from ...core.ledger import Ledger
from ...core.prices import format_timestamp
from ...core.simulate import AccountHistory, Decisions
from ...core.trade_limits import TradeLimits
from ..run import Run


class Segment(NamedTuple):
    """The trade limits that apply from the previous segment's end to row `end`, exclusive."""

    end: int
    limits: TradeLimits
    settings: dict[str, Any]
    """The combination of the grid that trades these rows."""


@dataclass(frozen=True, eq=False)
class JoinedRun(Run):
    """A run with precomputed decisions, which are reused when it is simulated at other costs."""

    decisions: Decisions
    segments: Sequence[Segment]

    @classmethod
    def from_segments(
        cls, run: Run, decisions: Decisions, segments: Sequence[Segment]
    ) -> JoinedRun:
        run_fields = {field.name: getattr(run, field.name) for field in fields(Run)}
        return cls(**run_fields, decisions=decisions, segments=segments)

    def simulate(
        self, cached_decisions: Decisions | None = None, is_delayed: bool = False
    ) -> tuple[Decisions, AccountHistory]:
        ledger = self._book_segments(self.build_ledger(is_delayed=is_delayed))
        history = AccountHistory.from_ledger(ledger, self.decisions.first_row, self.cash)
        return self.decisions, self.extend_past_depletion(self.decisions, history)

    def get_varied_settings(self) -> dict[str, dict[str, Any]]:
        """Return the values of each setting of the grid, by the date of their first decision."""
        starts = self.decisions.first_row, *(segment.end for segment in self.segments[:-1])
        dates = [format_timestamp(self.market.times[row]) for row in starts]
        return {
            key: {date: item.settings[key] for date, item in zip(dates, self.segments, strict=True)}
            for key in self.segments[0].settings
        }

    def get_notes(self) -> list[str]:
        return ["Figures at other costs, sizes or delays keep this run's settings and targets."]

    def book_trades(self, decisions: Decisions) -> Ledger:
        return self._book_segments(self.build_ledger(keep_trades=True))

    def _book_segments(self, ledger: Ledger) -> Ledger:
        ledger.open_at(self.decisions.first_row)
        for segment in self.segments:
            ledger.limits = segment.limits
            ledger.book_targets(self.decisions.targets, segment.end)
        return ledger
