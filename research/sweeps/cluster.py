"""Sweep execution on a Dask cluster."""

import pickle
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

lazy from distributed import Client

from ...errors import SettingError
from ...strategies import find_strategy
from ...strategies.registry import FILE_MODULE_PREFIX
from ..grid import Grid
from ..study import Row
from .digests import compute_package_digest
from .rows import Batch, Group, build_error_row, run_batch, split_batches

CONNECT_TIMEOUT_SECONDS, WORKER_TIMEOUT_SECONDS = 10, 60

_deserialization_lock = threading.Lock()


class SerializedGrid:
    """A grid's strategy, prices and fixed settings, which each worker deserializes once."""

    def __init__(self, grid: Grid) -> None:
        strategy, self._version = grid.strategy, compute_package_digest()
        self._source: tuple[bytes, str] | None = None
        if strategy.__module__.startswith(FILE_MODULE_PREFIX):
            file = Path(str(sys.modules[strategy.__module__].__file__))
            self._source = file.read_bytes(), strategy.__name__
        elif strategy.__module__ == "__main__" or "<locals>" in strategy.__qualname__:
            raise SettingError(
                f"Dask workers cannot import {strategy.__name__}. Put it in a file of its own and "
                f"give the strategy as 'rules.py:{strategy.__name__}'."
            )
        self._payload = pickle.dumps((None if self._source else strategy, grid.prices, grid.fixed))
        self._grid: Grid | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_grid": None}

    def load_grid(self) -> Grid:
        with _deserialization_lock:
            if self._grid is None:
                if self._version != compute_package_digest():
                    raise SettingError("a worker has another version of btfolio")
                strategy, prices, fixed = pickle.loads(self._payload)
                if self._source is not None:
                    with tempfile.TemporaryDirectory() as directory:
                        file = Path(directory, "sent.py")
                        file.write_bytes(self._source[0])
                        strategy = find_strategy(f"{file}:{self._source[1]}")
                self._grid = Grid(strategy, prices, fixed, {})
            return self._grid


def iter_completed(
    address: str, grid: Grid, groups: Sequence[Group]
) -> Generator[tuple[int, list[Row]]]:
    """Run `groups` on the cluster at `address`; yield `(group index, rows)` in completion order."""
    try:
        import dask
        from distributed import KilledWorker, as_completed
    except ImportError:
        raise SettingError("A scheduler needs Dask: pip install 'dask[distributed]'.") from None

    serialized_grid, sweep_id = SerializedGrid(grid), uuid4().hex
    dask_config = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
    with dask.config.set(dask_config), _connect_client(address) as client:
        starts, batches = split_batches(groups, max(sum(client.nthreads().values()), 1))
        # Submit the grid as a task: unlike scattered data, it is recomputed if its workers die.
        grid_future = client.submit(
            pickle.loads, pickle.dumps(serialized_grid), key=f"prices-{sweep_id}"
        )
        keys = [f"sweep-{sweep_id}-{start}" for start in starts]
        tasks = client.map(_run_batch, batches, key=keys, serialized_grid=grid_future)
        batches_by_key = dict(zip(keys, zip(starts, batches, strict=True), strict=True))
        for task in as_completed(tasks, loop=client.loop):
            start, batch = batches_by_key[task.key]
            try:
                group_rows = task.result()
            except KilledWorker as error:
                group_rows = [[build_error_row(error) for _ in group] for group in batch.groups]
            except Exception as error:
                raise SettingError(
                    f"The cluster at {address} could not run the sweep: "
                    f"{build_error_row(error)['error']}. Its scheduler and workers must be up, "
                    "with the same packages as here."
                ) from error
            task.release()
            yield from enumerate(group_rows, start)


def _run_batch(batch: Batch, serialized_grid: SerializedGrid) -> list[list[Row]]:
    return run_batch(serialized_grid.load_grid(), batch)


def _connect_client(address: str) -> Any:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise SettingError(
            f"Cannot connect to a Dask scheduler at {address} ({error}). Start one with "
            "`dask scheduler`."
        ) from None
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        client.close()
        raise SettingError(
            f"The scheduler at {address} has no workers. Start one with `dask worker {address}`."
        ) from None
    return client
