"""The order of a dendrogram's leaves that keeps similar ones adjacent (Bar-Joseph et al., 2001).

The result is that of SciPy's `optimal_leaf_ordering`, whose validation of its arguments takes most
of the time of a small problem. Node k is leaf k, or else row k less the leaf count of the linkage.
"""

import numpy as np

from ...compiled import Flags, Floats, Integers, python_or_inlined, vector_kernel


@vector_kernel
def order_leaves(children: Integers, distances: Floats) -> Integers:
    """Return the leaves in order, given each merge's two `children` and the square `distances`."""
    leaf_count = len(distances)
    sizes = np.ones(2 * leaf_count - 1, np.int64)
    for row in range(len(children)):
        sizes[leaf_count + row] = sizes[children[row, 0]] + sizes[children[row, 1]]
    is_reversed = np.zeros(len(sizes), np.bool_)
    starts, order = _lay_out_tree(children, sizes, is_reversed)
    # Between leaves by position: the shortest path through all leaves of their smallest subtree.
    lengths, partial_lengths = np.zeros((leaf_count, leaf_count)), np.empty(leaf_count)
    for row in range(len(children)):
        left, right = children[row, 0], children[row, 1]
        right_positions, min_length = range(starts[right], starts[right] + sizes[right]), np.inf
        for first_leaf in range(starts[left], starts[left] + sizes[left]):
            start, stop = _find_opposite_child(children, starts, sizes, left, first_leaf)
            for k in right_positions:
                length = np.inf
                for m in range(start, stop):
                    length = min(length, lengths[first_leaf, m] + distances[order[k], order[m]])
                partial_lengths[k] = length
            for last_leaf in right_positions:
                inner_start, inner_stop = _find_opposite_child(
                    children, starts, sizes, right, last_leaf
                )
                length = np.inf
                for k in range(inner_start, inner_stop):
                    length = min(length, partial_lengths[k] + lengths[last_leaf, k])
                lengths[first_leaf, last_leaf] = lengths[last_leaf, first_leaf] = length
                if length < min_length:
                    min_length = length
                    is_reversed[left], is_reversed[right] = (
                        start < first_leaf,
                        inner_start > last_leaf,
                    )
    return _lay_out_tree(children, sizes, is_reversed)[1]


@vector_kernel
def _lay_out_tree(
    children: Integers, sizes: Integers, is_reversed: Flags
) -> tuple[Integers, Integers]:
    """Return each node's first position and the leaves in order, with some subtrees reversed."""
    leaf_count = len(children) + 1
    starts, is_swapped = np.zeros(len(sizes), np.int64), is_reversed.copy()
    for row in range(len(children) - 1, -1, -1):
        node, left, right = leaf_count + row, children[row, 0], children[row, 1]
        if is_swapped[node]:
            left, right = right, left
            is_swapped[left], is_swapped[right] = not is_swapped[left], not is_swapped[right]
        starts[left], starts[right] = starts[node], starts[node] + sizes[left]
    order = np.empty(leaf_count, np.int64)
    for leaf in range(leaf_count):
        order[starts[leaf]] = leaf
    return starts, order


@python_or_inlined
def _find_opposite_child(
    children: Integers, starts: Integers, sizes: Integers, node: int, position: int
) -> tuple[int, int]:
    """Return the range of positions of the child of `node` without `position`, or of a leaf."""
    row = node - len(children) - 1
    if row >= 0:
        node = children[row, 1] if position < starts[children[row, 1]] else children[row, 0]
    return starts[node], starts[node] + sizes[node]
