"""Sweep execution on local cores."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

from ... import progress, resources
from .. import parallel
from ..grid import Grid
from ..study import Row
from .rows import Group, run_batch, run_group, split_batches

# A short run holds the GIL for much of its time, so forking is faster for this many groups.
MIN_GROUPS_TO_FORK = 100


def iter_completed(
    grid: Grid, groups: Sequence[Group], workers: int | None, advance: progress.AdvanceCallback
) -> Generator[tuple[int, list[Row]]]:
    """Run `groups` in parallel, and yield `(group index, rows)` in completion order."""
    worker_count, completed_count = resources.get_core_count(workers), 0
    should_fork = len(groups) >= MIN_GROUPS_TO_FORK and parallel.can_fork()
    if should_fork:  # the workers inherit the compiled code that this run loads
        yield 0, run_group(grid, groups[0])
        completed_count = 1
    starts, batches = split_batches(groups[completed_count:], worker_count)
    use_processes = should_fork or parallel.needs_processes(grid.strategy)
    task = partial(run_batch, grid)
    with closing(
        parallel.iter_completed(task, batches, workers, advance, use_processes)
    ) as completed:
        for batch_index, group_rows in completed:
            yield from enumerate(group_rows, completed_count + starts[batch_index])
