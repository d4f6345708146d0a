"""Helpers for arrays that grow by rows and are shared without copying."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def grow_array(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array`, or a copy with at least `row_count` rows. Doubling keeps appends linear."""
    if row_count <= len(array):
        return array
    resized = np.empty((max(row_count, 2 * len(array)), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous read-only view, so that kernels compile for one array type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
