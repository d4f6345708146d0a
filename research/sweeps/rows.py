"""Computing a sweep's rows, in local or cluster workers."""

from collections.abc import Sequence

from ...core.simulate import Decisions
from ...errors import BtfolioError
from ..engines import run_fastest
from ..grid import Grid, Settings
from ..study import Row
from .deflation import compute_higher_moments

COST_KEYS = ("cost_bps", "commission", "impact")
# Batches amortize dispatch overhead, and are small to limit the work lost on interruption.
BATCHES_PER_WORKER, MAX_BATCH_SIZE = 32, 32

Group = Sequence[Settings]
"""Combinations that differ only in their costs."""


class Batch:
    """Groups sent to a worker in one task. Dask would traverse a bare list for tasks and keys."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups


def split_batches(groups: Sequence[Group], worker_count: int) -> tuple[range, list[Batch]]:
    """Split `groups` into batches; return the index of each one's first group, and the batches."""
    batch_size = min(max(len(groups) // (BATCHES_PER_WORKER * worker_count), 1), MAX_BATCH_SIZE)
    starts = range(0, len(groups), batch_size)
    return starts, [Batch(groups[start : start + batch_size]) for start in starts]


def run_batch(grid: Grid, batch: Batch) -> list[list[Row]]:
    return [run_group(grid, group) for group in batch.groups]


def run_group(grid: Grid, group: Group) -> list[Row]:
    """Return a row per combination in `group`, reusing decisions that ignore account state."""
    rows: list[Row] = []
    decisions: Decisions | None = None
    for combination in group:
        try:
            run = grid.build_run(combination)
            result = run_fastest(run, decisions)
            decisions = result.decisions
            higher_moments = compute_higher_moments(result.curve.returns)
            rows.append(
                {
                    **result.measures,
                    **result.account_measures,
                    **higher_moments,
                    **result.assumptions,
                    "error": None,
                }
            )
        except Exception as error:  # a user-defined rule may raise any exception
            rows.append(build_error_row(error))
    return rows


def build_error_row(error: BaseException) -> Row:
    prefix = "" if isinstance(error, BtfolioError) else f"{type(error).__name__}: "
    return {"error": f"{prefix}{error}"}
