"""Summary fields of the learners: the training periods, and a bond/stock run's baselines."""

from typing import Any

from ..strategies import EIIE, Bond, Oracle
from ..strategies.bond_stock.benchmarks import BondRule
from ..strategies.bond_stock.learner import LearnerStrategy
from ..strategies.bond_stock.pair import BondStockStrategy
from .run import Run


class _StockRule(BondRule):
    _initial_stock_weight = 1.0


class _Stock(Bond):
    rule_class = _StockRule


def compute_bond_stock_metrics(run: Run, first_row: int) -> dict[str, Any]:
    """Measure the bond, stock and oracle baselines from `first_row`, at `run`'s fill and costs."""
    is_trained = issubclass(run.strategy, LearnerStrategy | EIIE)
    training = {"training_periods": first_row} if is_trained else {}
    if not issubclass(run.strategy, BondStockStrategy):
        return training
    baselines = {}
    for name, strategy in {"bond": Bond, "stock": _Stock, "oracle": Oracle}.items():
        baseline_run = run.build_baseline_run(strategy, first_row)
        account_history = baseline_run.simulate()[1]
        metrics = account_history.compute_measures(
            baseline_run.build_curve(first_row, account_history.values)
        )
        baselines[name] = {"hindsight": baseline_run.hindsight, **metrics}
    return {"beside": baselines, **training}
