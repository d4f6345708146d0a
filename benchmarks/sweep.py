"""1,000 CWMR settings on NYSE(O): one core against two, and peak memory against the grid's size.

Each measurement comes from a fresh process, with the compiled code already loaded.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

REPEAT_COUNT = 3


def measure_sweep(setting_count: int, workers: int) -> tuple[float, float]:
    """Return the sweep's seconds, and the peak memory in MB of its largest process."""
    import numpy as np
    from timing import RSS_UNITS_PER_MEGABYTE

    from btfolio.research import sweep

    sweep("cwmr", "nyse-o", {"phi": [1, 2]}, workers=workers)
    grid = {"eps": np.linspace(-1, 0, setting_count // 10), "phi": np.linspace(0.5, 5, 10)}
    start_time = perf_counter()
    sweep("cwmr", "nyse-o", grid, workers=workers)
    seconds = perf_counter() - start_time
    scopes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(scope).ru_maxrss for scope in scopes)
    return seconds, peak / RSS_UNITS_PER_MEGABYTE


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:

        def measure_in_subprocess(setting_count: int, workers: int) -> tuple[float, float]:
            return executor.submit(measure_sweep, setting_count, workers).result()

        pairs = [
            (measure_in_subprocess(1000, 1), measure_in_subprocess(1000, 2))
            for _ in range(REPEAT_COUNT)
        ]
        (serial_seconds, _), (parallel_seconds, memory) = (
            min(runs) for runs in zip(*pairs, strict=True)
        )
        small_memory, large_memory = (
            measure_in_subprocess(100, 2)[1],
            measure_in_subprocess(4000, 2)[1],
        )
    print(
        f"1,000 settings, best of {REPEAT_COUNT}: {serial_seconds:.2f} s on one core, "
        f"{parallel_seconds:.2f} s on two"
    )
    print(f"Two cores are {serial_seconds / parallel_seconds:.2f}x faster")
    print(
        f"Peak memory: {small_memory:.0f} MB for 100, {memory:.0f} for 1,000, "
        f"{large_memory:.0f} for 4,000"
    )


if __name__ == "__main__":
    main()
