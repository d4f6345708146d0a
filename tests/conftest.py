"""Process-wide settings that shorten the suite and do not affect any result."""

import gc
import os

# The xdist workers occupy every core, where idle BLAS threads would only spin. OpenBLAS reads this
# variable when NumPy is imported, in the workers and in their subprocesses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start a Python process, which would otherwise compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

GC_ALLOCATION_THRESHOLD = 200_000


def pytest_configure():
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)


def pytest_collection_modifyitems(config, items):
    """Run tests/feeds first. It calls few kernels, which another worker compiles meanwhile."""
    feeds_directory = config.rootpath / "tests" / "feeds"
    items.sort(key=lambda item: not item.path.is_relative_to(feeds_directory))


def pytest_collection_finish():
    """Exclude the imported modules and the collected items from later garbage collections."""
    gc.freeze()
