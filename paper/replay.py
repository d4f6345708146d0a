"""The replay of a rule over an account's history. Rule state is not stored between steps."""

from collections.abc import Callable, Sequence
from datetime import date

import numpy as np

from ..backtrader_adapter.executor import LIVE_DEVIATION
from ..compiled import Floats
from ..core.ledger import Ledger
from ..core.market_data import EXCLUDED, NOT_IN_UNIVERSE, MarketData
from ..core.prices import format_timestamp
from ..core.rule_runner import RuleRunner
from ..core.schedule import is_period_end
from ..core.sleeves import Sleeves
from ..strategies import Replay as ReplayStrategy
from .account import AccountStore
from .inputs import StepInputs
from .records import EquityRecord, State, Step, StoredDecision
from .revisions import find_row_index

DECISION_TOLERANCE = 1e-4
"""The approximate weight change that a vendor's rounding of adjusted prices can cause."""


class Replay:
    """Runs a rule over all bars, trading from the account's first bar with its recorded holdings.

    Args:
        market: The bars on which the rule decides. They differ from `inputs.market` only for an
            account that decides before the close.
        initial_state: The account's state before the step.
    """

    def __init__(
        self, inputs: StepInputs, market: MarketData, fill: str, initial_state: State
    ) -> None:
        self.market, self.initial_state = market, initial_state
        self.ledger = ledger = Ledger(
            market,
            inputs.costs,
            inputs.limits,
            0.0,
            fill,
            terms=inputs.terms,
            buy_and_hold=inputs.rule.buy_and_hold,
        )
        ledger.has_extra_rates, ledger.deviation = bool(inputs.costs.custom_schemes), LIVE_DEVIATION
        self.runner = RuleRunner(inputs.rule, ledger, inputs.observed, inputs.schedule)
        self.runner.check_fields()
        self.sync_account: Callable[[int, Floats, float], None] = ledger.sync_account
        """Sets `ledger` to the account's shares and cash at the close of a row."""
        self.amend_targets: Callable[[int], None] = lambda row: None
        """Called with the newest decided row, whose targets it may change."""
        self.is_repeatable = True
        """Whether another copy of the rule may be run over the same bars."""
        self._reads_table = inputs.rule.innermost.reads_table or issubclass(
            inputs.strategy.classes[0], ReplayStrategy
        )
        self._may_change_late = (
            self._reads_table or market.members is not None or is_period_end(inputs.schedule)
        )
        self._opening_row = find_row_index(market, initial_state.opened)

    def decide(
        self,
        account: AccountStore | None,
        new_records: Sequence[EquityRecord] = (),
        stop: int | None = None,
    ) -> None:
        """Run the rule on the undecided rows before `stop`, by default on all.

        Args:
            account: Supplies the recorded holdings. It may be None if the rule does not read them.
            new_records: Records that are not saved yet.
        """
        runner, market = self.runner, self.market
        stop = len(market) if stop is None else stop
        if len(runner.targets) >= stop:
            return
        runner.start_at(self._opening_row)
        if account is not None and runner.needs.ledger:
            records = {
                find_row_index(market, record.date): record
                for record in (*account.read_equity_records(), *new_records)
            }
            for row in range(min(records, default=stop), stop):
                if row in records:
                    shares, cash = records[row].get_shares(market, row), records[row].cash
                runner.decide(row)
                self.sync_account(row, shares, cash)
        runner.decide_remaining(stop)
        self.amend_targets(stop - 1)

    def decide_row(self, row: int, balances: tuple[Floats, float] | None) -> None:
        """Run the rule on `row`, given the account's `(shares, cash)` if it was open by then."""
        self.runner.start_at(self._opening_row)
        if balances is not None:
            self.sync_account(row, *balances)
        self.runner.decide(row + 1)

    def store_newest_decision(self, state: State, step: Step) -> None:
        """Advance `state` to the decided newest bar. A rebalance due on a missed bar is due now."""
        bar_count, targets = len(self.market), self.runner.targets
        if isinstance(rule := self.runner.rule.innermost, Sleeves):
            state.sleeves = rule.get_shares()
        rebalance_flags = targets.rebalance[bar_count - step.new_bars : bar_count]
        is_due = (state.forces_rebalance and targets.first_row is not None) or bool(
            rebalance_flags.any()
        )
        if self._has_late_input(state, bar_count - 1 - step.new_bars):
            is_due = True
            step.notes.append(self._describe_late_input())
        state.last_decision = self._describe_decision(bar_count - 1)
        if state.paused:
            is_due = any(holding.shares for holding in state.holdings.values())
        elif state.compared_from == "":
            state.compared_from = step.date
        state.newest, state.bars = step.date, bar_count
        state.stepped_on = date.today().isoformat()
        state.stage, state.forces_rebalance = "rebalance" if is_due else "done", False
        if is_due and not state.paused:
            holdings, weights = state.get_holdings(self.market.assets), targets.weights
            for holding, weight in zip(holdings, weights[bar_count - 1].tolist(), strict=True):
                holding.target = weight * self.ledger.limits.allocation

    def store_late_decision(
        self, account: AccountStore, new_records: Sequence[EquityRecord], state: State, step: Step
    ) -> None:
        """Without a new bar, decide again if weights or members arrived since the last step."""
        self.decide(account, new_records)
        if self._has_late_input(state, len(self.market) - 1):
            self.store_newest_decision(state, step)
        elif state.last_decision:  # an exit is sold even if the rule does not rebalance for it
            state.last_decision = self._describe_decision(len(self.market) - 1)

    def reproduces_decision(self, account: AccountStore, state: State, row: int) -> bool:
        """Return whether the rule's latest rebalance up to `row` has the targets in `state`."""
        self.decide(account, stop=row + 1)
        targets = self.runner.targets
        weights = state.get_target_weights(self.market.assets, self.ledger.limits)
        rebalance_rows = np.flatnonzero(targets.rebalance[: row + 1])
        if not len(rebalance_rows):
            return not weights.any()
        # After missed days, the decision was made on a later bar than the one on which it was due.
        candidates = targets.weights[rebalance_rows[-1] : row + 1]
        return not abs(candidates - weights).max(axis=1).min() > DECISION_TOLERANCE

    def _describe_decision(self, row: int) -> StoredDecision | None:
        """Describe the latest rebalance up to `row`, or return None if it cannot change later."""
        market, targets = self.market, self.runner.targets
        if not self._may_change_late:
            return None
        non_members = [market.assets[i] for i in np.flatnonzero(market.status[row] & EXCLUDED)]
        if not len(rebalance_rows := np.flatnonzero(targets.rebalance[: row + 1])):
            return {"date": "", "members": [], "weights": {}, "non_members": non_members}
        row = int(rebalance_rows[-1])
        member_indices = np.flatnonzero(market.status[row] & NOT_IN_UNIVERSE == 0)
        weight_indices = np.flatnonzero(targets.weights[row] * self._reads_table)
        return {
            "date": format_timestamp(market.times[row]),
            "members": [market.assets[asset] for asset in member_indices],
            "weights": {market.assets[i]: float(targets.weights[row, i]) for i in weight_indices},
            "non_members": non_members,
        }

    def _describe_late_input(self) -> str:
        if self._reads_table or self.market.members is not None:
            return "Weights, scores or members for an earlier bar arrived late, and count now."
        return "An earlier bar turned out to end its period, so that rebalance is made now."

    def _has_late_input(self, state: State, last_processed_row: int) -> bool:
        """Return whether a table or a date now changes the decision for bars already stepped."""
        stored, current = state.last_decision, self._describe_decision(last_processed_row)
        if stored is None or current is None or state.paused or state.forces_rebalance:
            return False
        old_weights, weights = stored["weights"], current["weights"]
        return (
            current["date"] > stored["date"]
            or set(current["members"]) != set(stored["members"])
            or any(
                abs(weights.get(name, 0.0) - old_weights.get(name, 0.0)) > DECISION_TOLERANCE
                for name in weights | old_weights
            )
        )
