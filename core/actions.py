"""The exchange between an agent and an account: actions in, held weights out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..compiled import Flags, Floats, jit_inline, python_or_inlined, with_fixed_types
from ..errors import RuleError
from ..formats import format_truncated_list
from .booking import LedgerArrays
from .settlement import CASH, EXTERNAL_VALUE
from .targets import WEIGHT_TOLERANCE


def parse_action(action: Any, shape: tuple[int, ...], assets: Sequence[str]) -> Floats:
    """Return a float64 copy of `action`. Raise `RuleError` unless it has `shape`.

    A Series, or the columns of a DataFrame, are aligned with `assets` by any labels.
    """
    if type(action) is not np.ndarray and isinstance(action, pd.Series | pd.DataFrame):
        action = _align_labels(action, assets)
    try:
        values = np.array(action, np.float64, order="C")
    except TypeError, ValueError:
        raise RuleError(
            f"The action must be an array of numbers of shape {shape}, not {action!r:.60}."
        ) from None
    if values.shape != shape:
        raise RuleError(
            f"The action has shape {values.shape}; expected {shape}, with a weight for each asset."
        )
    return values


def _align_labels(action: pd.Series[float] | pd.DataFrame, assets: Sequence[str]) -> Any:
    index = action.columns if isinstance(action, pd.DataFrame) else action.index
    if isinstance(index, pd.RangeIndex):
        return action
    labels = [*map(str, index)]
    if sorted(labels) != sorted(assets):
        raise RuleError(
            f"The action is labelled {format_truncated_list(labels)}; expected each of "
            f"{format_truncated_list(assets)} once."
        )
    return action.to_numpy().take(pd.Index(labels).get_indexer(pd.Index(assets)), axis=-1)


def describe_invalid_action(action: Floats, index: int, assets: Sequence[str]) -> str:
    """Return the message for the entry of `action` at `index`, from `find_invalid_weight`."""
    weight = action[index]
    hint = (
        "A negative weight requires allow_short=True; otherwise clip actions to the action space."
        if np.isfinite(weight)
        else "Every weight must be finite."
    )
    text = "NaN" if np.isnan(weight) else f"{weight:g}"
    return f"The action gives {assets[index]} a weight of {text}. {hint}"


@jit_inline
def find_invalid_weight(action: Floats, allow_short: bool) -> int:
    """Return the index of the first weight that is not finite or is a forbidden short, or -1."""
    lower_bound = -np.inf if allow_short else -WEIGHT_TOLERANCE
    for i in range(len(action)):
        if not lower_bound < action[i] < np.inf:
            return i
    return -1


@jit_inline
def convert_action(
    action: Floats, mask: Flags, allow_short: bool, max_gross: float, weights: Floats
) -> None:
    """Write the target `weights` for a valid `action`.

    A gross exposure above `max_gross` is scaled down to it. The assets in `mask` then share the
    weight of the others as under `replay`: pro rata with cash or, if the action has short
    positions, on each side.
    """
    long_total = short_total = absent_long = absent_short = 0.0
    for i in range(len(action)):
        long_weight, short_weight = max(action[i], 0.0), max(-action[i], 0.0) * allow_short
        long_total, short_total = long_total + long_weight, short_total + short_weight
        absent_long += long_weight * (not mask[i])
        absent_short += short_weight * (not mask[i])
        weights[i] = (long_weight - short_weight) * mask[i]
    scale = max_gross / max(long_total + short_total, max_gross)
    long_budget = long_total if short_total else max(long_total, 1.0)
    long_scale = scale * _compute_sharing_factor(long_budget, absent_long)
    short_scale = scale * _compute_sharing_factor(short_total, absent_short)
    for i in range(len(action)):
        weights[i] *= long_scale if weights[i] > 0 else short_scale


@python_or_inlined
def _compute_sharing_factor(total: float, absent: float) -> float:
    """Return the factor by which the rest of `total` grows if it shares the `absent` weight."""
    return total / (total - absent) if total - absent > 1e-9 * total else 1.0


@jit_inline
def write_held_weights(ledger: LedgerArrays, row: int, weights: Floats) -> None:
    """Write each position's fraction of equity at the close of `row`; zeros without equity."""
    equity = ledger.balance[CASH] + ledger.balance[EXTERNAL_VALUE]
    for i in range(len(weights)):
        weights[i] = ledger.shares[i] * ledger.last_closes[row, i]
        equity += weights[i]
    scale = 1 / equity if equity > 0 else 0.0
    for i in range(len(weights)):
        weights[i] *= scale


read_held_weights = with_fixed_types(write_held_weights)
"""`write_held_weights`, for calls from Python."""
