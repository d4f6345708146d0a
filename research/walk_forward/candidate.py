"""One parameter combination of a walk forward, simulated as a backtest from any start row."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from ...compiled import Flags
from ...core.ledger import Ledger
from ...core.prices import format_timestamp
from ...core.schedule import compute_due_mask
from ...core.simulate import Decisions, book_targets
from ...errors import SettingError, add_error_context
from ...formats import format_settings
from ..grid import Grid, Settings
from .folds import Fold


class Candidate:
    def __init__(self, grid: Grid, combination: Settings) -> None:
        self._combination = combination
        with self._add_error_context():
            self.run = run = grid.build_run(combination)
            self.requires_training = (
                run.strategy.get_default_trade_from(run.configured, run.market.times) is not None
            )
            """Whether the strategy has a training period, and so is retrained for each start."""

    def score_folds(self, folds: Sequence[Fold], measure: str) -> list[float | None]:
        """Return `measure` on each training window, from cash; None if it is all warm-up."""
        run, scores = self.run, list[float | None]()
        with self._add_error_context():
            earliest_row = (
                0
                if self.requires_training
                else replace(run, trade_from=None).find_first_decision_row()
            )
            self._validate_start(earliest_row, folds[0].test_start)
            first_rows = [max(fold.train_start, earliest_row) for fold in folds]
            shared_decisions = run.retry_in_cerebro(
                lambda: self._compute_shared_decisions(first_rows)
            )
            for first_row, fold in zip(first_rows, folds, strict=True):
                if first_row >= fold.test_start:
                    scores.append(None)
                    continue
                ledger = run.build_ledger()
                if shared_decisions is None:
                    targets = self.compute_decisions(first_row, fold.test_start + 1, ledger).targets
                else:
                    targets = shared_decisions.targets.reschedule(
                        self._get_due_mask(first_row), first_row
                    )
                account_history = book_targets(targets, ledger, run.cash, fold.test_start)
                curve = run.build_curve(targets.first_row or first_row, account_history.values)
                scores.append(account_history.compute_measures(curve)[measure])
        return scores

    def compute_decisions(self, first_row: int, stop_row: int, ledger: Ledger) -> Decisions:
        """Return a backtest's decisions on rows `first_row:stop_row`, for `ledger`'s account."""
        return self.run.with_first_row(first_row).compute_decisions(ledger, stop_row)

    def _compute_shared_decisions(self, first_rows: Sequence[int]) -> Decisions | None:
        """Return decisions valid for a start at any of `first_rows`; None if they would differ."""
        run = self.run.with_first_row(min(first_rows))
        if run.cerebro_requirement:
            every_bar_run = run.with_params(rebalance="every-bar")
            decisions = every_bar_run.verify_reusability(every_bar_run.simulate()[0])
            if self.requires_training or not decisions.reusable:
                raise SettingError(
                    f"{run.strategy.get_label()} runs in Cerebro, and trains, sends orders or "
                    "reads its account there, so its settings cannot share one account. Use a "
                    "sweep."
                )
            return decisions
        if self.requires_training or run.rule.applies_schedule or run.rule.innermost.buy_and_hold:
            return None
        due_mask = np.logical_or.reduce([self._get_due_mask(row) for row in set(first_rows)])
        runner = run.build_rule_runner(schedule=due_mask)
        runner.decide_all()
        return None if runner.used_account else Decisions.from_runner(runner)

    def _get_due_mask(self, first_row: int) -> Flags:
        market = self.run.market
        return compute_due_mask(self.run.config.rebalance, market, 0, len(market), first_row)

    def _validate_start(self, earliest_row: int, first_test_row: int) -> None:
        if earliest_row > first_test_row:
            raise SettingError(
                "the first decision is on "
                f"{format_timestamp(self.run.market.times[earliest_row])}, after trading should "
                "start. Give a longer train or a later trade_from."
            )

    def _add_error_context(self) -> AbstractContextManager[None]:
        """Prefix errors with the combination.

        Errors must propagate: dropping a failed combination would leak information from later folds
        into earlier ones.
        """
        return add_error_context(f"With {format_settings(self._combination)}")
