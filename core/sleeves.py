"""A composite rule that runs each sleeve in a sub-account. The main account holds their sum.

Netting can only lower proportional costs. So with fractional shares the account is worth at least
the sum of its sleeves on every bar, provided that it adds them up at the prices of the fill.
"""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from functools import reduce
from operator import or_
from typing import NamedTuple, Self

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..errors import SettingError, add_error_context
from .arrays import grow_array
from .bars import AssetChange, Bars, Market
from .booking import CLOSE, EQUITY, OPEN, TRADED, LedgerArrays
from .ledger import Ledger
from .rule import Requirements, Rule
from .rule_runner import RuleRunner
from .targets import DECIDED, FIRST, TargetArrays, Targets
from .trade_limits import TradeLimits, describe_margin, uses_margin

DEFAULT_CAPITAL = 100_000.0


class Sleeve(NamedTuple):
    name: str
    share: float
    """The initial fraction of the account. No cash is transferred between sleeves afterwards."""
    rule: Rule
    schedule: str | int = "every-bar"
    assets: tuple[str, ...] | None = None
    """The assets that the sleeve may hold; None for all."""
    strategy_class: type | None = None
    """The class that the rule was built from, whose code a paper account fingerprints."""


class Sleeves(Rule):
    """Outputs the sum of its sleeves at each close. The account trades their sum at fill prices."""

    replay = 0
    applies_schedule = True

    def __init__(self, label: str, sleeves: Sequence[Sleeve]) -> None:
        self._label, self.sleeves = label, list(sleeves)
        self.rule_runners: list[RuleRunner] = []
        self._start: int | None = None

    def get_label(self) -> str:
        return self._label

    @property
    def needs(self) -> Requirements:
        combined = reduce(or_, (sleeve.rule.needs for sleeve in self.sleeves))
        return combined._replace(account=True, costs=True, warm_up=0, assets=())

    def copy_for_restart(self) -> Self:
        """Return this instance once prepared: each sleeve handles its own universe changes."""
        return self if self.rule_runners else copy(self)

    def resize(self, change: AssetChange) -> bool:
        return True

    def prepare(self, market: Market) -> None:
        if not self.rule_runners:
            self._create_sub_accounts(market.bar)

    def get_initial_weights(self, market: Market) -> Floats | None:
        weights, hold = np.empty((1, market.size)), np.zeros(1, np.bool_)
        self.learn(market.bar, weights, hold)
        return None if hold[0] else weights[0]

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        bars.account.mark_used()
        if self._start is None:
            self._start_when_ready(bars)
        skipped_count = len(bars) if self._start is None else max(self._start - bars.start, 0)
        weights[:skipped_count], hold[:skipped_count] = 0.0, True
        if skipped_count < len(bars):
            self._decide(bars.stop)
            sums = self._sums[bars.start + skipped_count : bars.stop]
            weights[skipped_count:] = universe_weights = sums.take(bars.history.columns, axis=1)
            if (
                universe_weights.shape != sums.shape
            ):  # rescale to the value that is not locked outside the universe
                free_fraction = 1 - sums.sum(axis=1) + universe_weights.sum(axis=1)
                weights[skipped_count:] /= np.maximum(
                    free_fraction, np.maximum(universe_weights.sum(axis=1), 1e-9)
                )[:, None]

    def get_fill_targets(self, stop: int) -> Targets | None:
        if self._start is None:
            return None
        self._decide(stop)
        return self._orders

    def get_shares(self) -> dict[str, float]:
        """Return each sleeve's fraction of the total value, at the latest decided close."""
        values = [sleeve.share for sleeve in self.sleeves]
        if self._start is not None and (row := self._summed_row_count - 1) > self._start:
            values = [runner.ledger.journal[row, EQUITY] for runner in self.rule_runners]
        return {
            sleeve.name: float(value / sum(values))
            for sleeve, value in zip(self.sleeves, values, strict=True)
        }

    def get_values(self) -> Floats:
        """Return the sleeves' values (bars x sleeves) at each close since they started."""
        assert self._start is not None
        return np.column_stack(
            [
                runner.ledger.journal[self._start : self._summed_row_count, EQUITY]
                for runner in self.rule_runners
            ]
        )

    def get_run_notes(self) -> list[str]:
        return list(
            dict.fromkeys(
                note for runner in self.rule_runners for note in runner.rule.get_run_notes()
            )
        )

    def get_run_counts(self) -> dict[str, int]:
        totals = Counter[str]()
        for runner in self.rule_runners:
            totals.update(runner.rule.get_run_counts())
        return dict(totals)

    def _create_sub_accounts(self, bar: Bars) -> None:
        main_ledger = self._main_ledger = bar.account.ledger
        if main_ledger.costs.custom_schemes:
            raise SettingError(
                f"{self._label} runs its sleeves in compiled code, which cannot price the "
                f"commission class {main_ledger.costs.custom_schemes[0]}. Use a scheme of "
                "btfolio.brokers."
            )
        if uses_margin(limits := main_ledger.limits):
            raise SettingError(
                f"{self._label} holds long-only sleeves without leverage, so it does not support "
                f"{describe_margin(limits)}."
            )
        market, self.rule_runners = main_ledger.market, []
        self._orders = Targets(market.asset_count)
        self._orders.is_whole_account = True
        self._sums, self._summed_row_count = np.empty((0, market.asset_count)), 0
        self._positions = np.zeros((len(self.sleeves), market.asset_count))
        for sleeve in self.sleeves:
            ledger_arguments = (
                market,
                main_ledger.costs,
                TradeLimits(np.zeros(market.asset_count)),
                0.0,
                main_ledger.fill,
            )
            ledger = Ledger(
                *ledger_arguments, buy_and_hold=sleeve.rule.buy_and_hold, keep_trades=True
            )
            ledger.extra_rates, ledger.has_extra_rates = (
                main_ledger.extra_rates,
                main_ledger.has_extra_rates,
            )
            allowed_mask = None if sleeve.assets is None else np.isin(market.assets, sleeve.assets)
            observed = bar.history.observed
            self.rule_runners.append(
                RuleRunner(
                    sleeve.rule, ledger, observed, sleeve.schedule, allowed_mask=allowed_mask
                )
            )

    def _start_when_ready(self, bars: Bars) -> None:
        """Start all sleeves on the same row, once every sleeve has completed its warm-up."""
        ready_rows = [
            row for runner in self.rule_runners if (row := runner.find_ready_row()) is not None
        ]
        start = max(bars.first_traded, bars.start, *ready_rows)
        if len(ready_rows) < len(self.rule_runners) or start >= bars.stop:
            return
        main_ledger = self._main_ledger
        capital = main_ledger.cash + float(
            main_ledger.shares @ main_ledger.market.last_closes[start]
        )
        self._start = self._summed_row_count = self._orders.first_row = start
        self._capital = np.array([sleeve.share for sleeve in self.sleeves]) * (
            capital * main_ledger.limits.allocation or DEFAULT_CAPITAL
        )
        for runner, cash in zip(self.rule_runners, self._capital.tolist(), strict=True):
            runner.ledger.cash = cash
            runner.start_at(start)

    def _decide(self, stop: int) -> None:
        """Decide on the rows before `stop`, and book the decisions whose next bar is available."""
        assert self._start is not None
        orders, row_count = self._orders, len(self._main_ledger.market)
        first_row, last_row = max(len(orders), self._start), min(stop, row_count - 1)
        if stop <= self._summed_row_count and last_row <= first_row:
            return
        orders.reserve_rows(row_count)
        self._sums = grow_array(self._sums, row_count)
        orders.rebalance[len(orders) : stop] = False
        self._sums[first_row:stop] = orders.weights[first_row:stop] = 0.0
        totals = np.zeros((2, stop - first_row))
        sleeve_states = zip(
            self.sleeves, self.rule_runners, self._positions, self._capital.tolist(), strict=True
        )
        for sleeve, runner, positions, capital in sleeve_states:
            ledger = runner.ledger
            ledger.fill = self._main_ledger.fill
            with add_error_context(f"In the sleeve {sleeve.name}"):
                runner.decide(stop)
            ledger.book_targets(runner.targets, last_row)
            ledger.journal[self._start, EQUITY] = capital
            account = ledger.arrays, runner.targets.arrays, positions
            _add_sleeve(*account, first_row, last_row, stop, totals, self._sums, orders.arrays)
        self._sums[first_row:stop] /= totals[0, :, None]
        orders.weights[first_row:last_row] /= totals[1, : last_row - first_row, None]
        orders.cursor[DECIDED], self._summed_row_count = max(last_row, first_row), stop


@vector_kernel
def _add_sleeve(
    ledger: LedgerArrays,
    targets: TargetArrays,
    positions: Floats,
    first_row: int,
    last_row: int,
    stop: int,
    totals: Floats,
    sums: Floats,
    orders: TargetArrays,
) -> None:
    """Add a sleeve's target at each close to `sums`, and its post-fill holdings to `orders`."""
    for t in range(first_row, stop):
        value, closes = ledger.journal[t, EQUITY], ledger.last_closes[t]
        is_first_decision = t == targets.cursor[FIRST]
        uses_target = targets.rebalance[t] and (
            is_first_decision or not ledger.pending_rebalance.buy_and_hold
        )
        totals[0, t - first_row] += value
        for i in range(len(positions)):
            sums[t, i] += value * targets.weights[t, i] if uses_target else positions[i] * closes[i]
        if t < last_row:
            next_closes = ledger.last_closes[t + 1]
            marks = ledger.opens[t + 1] if ledger.fill == OPEN else next_closes
            marks = closes if ledger.fill == CLOSE else marks
            fill_value = close_value = 0.0
            for i in range(len(positions)):
                positions[i] = max(positions[i] + ledger.trades[t + 1, i], 0.0)
                orders.weights[t, i] += positions[i] * marks[i]
                fill_value, close_value = (
                    fill_value + positions[i] * marks[i],
                    close_value + positions[i] * next_closes[i],
                )
            cash = max(ledger.journal[t + 1, EQUITY] - close_value, 0.0)
            cash_growth = ledger.cash_growth[t + 1] if ledger.fill == CLOSE else 1.0
            totals[1, t - first_row] += fill_value + cash / cash_growth
            orders.rebalance[t] |= ledger.journal[t + 1, TRADED] > 0
