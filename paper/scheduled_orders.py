"""The orders that a strategy, run since the start of its history, places on the newest bar."""

import numpy as np

from ..core.financing import Financing, get_scheduled_flow
from ..core.pending_rebalance import DONE
from ..errors import SettingError
from ..research.run import Run
from .pending_rebalance import estimate_orders, size_orders
from .records import State, Step

NOT_DUE_NOTE = (
    "The strategy does not rebalance on this bar. To trade as it would if it started today, pass "
    "--rebalance-now (rebalance_now=True)."
)


def add_due_flow(run: Run, state: State, step: Step) -> None:
    """Resize a first step's orders for the cash flow of `run` that belongs to the newest close."""
    row, financing = len(run.market) - 1, Financing(run.terms, run.market)
    first_row = run.find_first_decision_row() if row else 0
    amount, fraction = get_scheduled_flow(financing.arrays, row, first_row)
    flow = float(amount + fraction * state.equity)
    if -flow >= state.equity:
        raise SettingError(
            f"cash_flows withdraws {-flow:,.2f} at this close, and the holdings are worth "
            f"{state.equity:,.2f}."
        )
    state.withdrawal = -flow
    kind = "withdrawal" if flow < 0 else "deposit"
    step.notes.append(
        f"The orders allow for a {kind} of {abs(flow):,.2f}, which the holdings must not include."
        if flow
        else "No cash flow belongs to this close."
    )
    step.orders = estimate_orders(run.without_cash_flows().build_ledger(), state)


def apply_schedule(run: Run, state: State, step: Step) -> None:
    """Replace a first step's orders and targets with those of a backtest that continues today.

    The backtest's holdings are replaced by those in `state` before the rule decides on the newest
    bar. Nothing changes if `state` holds only cash, or if the backtest would start on that bar.
    """
    market, ledger = run.market, run.build_ledger()
    row, shares = len(market) - 1, state.get_shares(market.assets)
    if not (shares.any() and row) or (run.trade_from and run.trade_from > run.prices.dates[-1]):
        return
    runner = None if run.cerebro_requirement else run.build_rule_runner(ledger)
    if runner:
        runner.decide_new_bars(row)
        if runner.start is None or runner.start >= row:
            return
    targets = runner.targets if runner else run.compute_decisions().targets
    if targets.first_row is not None:
        ledger.open_at(targets.first_row)
        ledger.book_targets(targets, row)
    ledger.sync_account(row, shares, state.cash)
    ledger.update_standing()
    ledger.due_flow = -state.withdrawal
    if runner:
        runner.decide(row + 1)
    pending, closes = ledger.pending_rebalance, market.last_closes[row]
    if pending.buy_and_hold and not (pending.asset_states != DONE).any():
        pending.weights[:], pending.marks[:] = shares * closes, np.where(closes > 0, closes, 1.0)
    weights, is_due = targets.weights[row], bool(targets.rebalance[row])
    step.orders = size_orders(ledger, weights if is_due else None, step.date)
    for holding, weight in zip(state.get_holdings(market.assets), weights.tolist(), strict=True):
        holding.target = weight * run.limits.allocation
    step.notes += [] if is_due else [NOT_DUE_NOTE]
