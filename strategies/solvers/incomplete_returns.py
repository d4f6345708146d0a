"""Variances and correlations per bar, for a window in which some prices are missing or stale.

A return runs from one valid price of an asset to the next, and its span is the number of bars
between them. Recurring spans, such as weekends beside a 24-hour market or the weeks of a weekly
fund, are part of the asset's calendar: its variance per bar is the sum of its squared returns over
the sum of their spans. A longer span is a halt, and neither its return nor its bars are counted.
"""

import numpy as np

from ...compiled import Flags, Floats, Integers, kernel, python_or_inlined

MIN_COVERAGE = 1 / 3
"""An estimate needs at least two returns, which together span this fraction of the window."""
SMALL_SAMPLE_COUNT = 20
SPAN_MARGIN = 1.5
"""A span above this multiple of the longest recurring span is a halt."""


class IncompleteReturns:
    """A window of returns, in which the bars without a valid price are not observations.

    Args:
        returns: Returns of the forward-filled closes, of shape (bars, assets).
        missing: The missing or stale closes, of shape (bars + 1, assets).

    Attributes:
        centred: Each return less its mean, on the last bar of its span, and 0 on the other bars.
        variances: Each asset's variance per bar; NaN if it has too few returns.
    """

    def __init__(self, returns: Floats, missing: Flags) -> None:
        self._gap_columns = np.flatnonzero(missing.any(axis=0))
        self.centred = returns - returns.mean(axis=0)
        self.variances = np.einsum("ti,ti->i", self.centred, self.centred) / (len(returns) - 1)
        self._spans = np.zeros((len(self._gap_columns), len(returns)))
        self._backfilled = np.zeros_like(self._spans)
        outputs = self.centred, self.variances, self._spans, self._backfilled
        _measure_returns(returns, missing, self._gap_columns, *outputs)

    def estimate_correlation(self) -> Floats:
        """Return the correlation of each pair of assets, over the bars on which both are counted.

        The Hayashi-Yoshida (2005) estimator multiplies every two returns whose spans overlap, so
        different calendars do not bias it towards 0. The matrix may be indefinite.
        """
        columns, centred = self._gap_columns, self.centred
        backfilled, counted, squares = centred.copy(), np.ones_like(centred), centred**2
        backfilled[:, columns], counted[:, columns] = self._backfilled.T, self._spans.T > 0
        squares[:, columns] = (self._backfilled**2 / np.maximum(self._spans, 1)).T

        products = centred.T @ centred
        norms = np.outer(products.diagonal(), products.diagonal())
        # Each overlapping pair is counted once, on the bar on which the earlier of the two ends.
        ending = centred[:, columns].T
        products[columns] = ending @ backfilled + (self._backfilled - ending) @ centred
        norms[columns] = (squares[:, columns].T @ counted) * (counted[:, columns].T @ squares)
        products[:, columns], norms[:, columns] = products[columns].T, norms[columns].T

        correlation = np.divide(products, np.sqrt(norms), out=np.zeros_like(norms), where=norms > 0)
        np.fill_diagonal(correlation, 1.0)
        return correlation.clip(-1, 1, out=correlation)


def repair_correlation(correlation: Floats, min_eigenvalue: float) -> Floats:
    """Return `correlation` if it is positive definite, else clip it at `min_eigenvalue`."""
    try:
        np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        factor = eigenvectors * np.sqrt(eigenvalues.clip(min_eigenvalue))
        factor /= np.linalg.norm(factor, axis=1, keepdims=True)
        return factor @ factor.T
    return correlation


@kernel
def _measure_returns(
    returns: Floats,
    missing: Flags,
    columns: Integers,
    centred: Floats,
    variances: Floats,
    spans: Floats,
    backfilled: Floats,
) -> None:
    """Overwrite `centred` and `variances` for `columns`.

    `spans` and `backfilled` are zeros of shape (columns, bars). They receive each counted return's
    span and centred value, on every bar of that span.
    """
    row_count = len(returns)
    end_rows, lengths = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    for index in range(len(columns)):
        asset = columns[index]
        count = _list_spans(returns[:, asset], missing[:, asset], end_rows, lengths)
        count = _drop_halts(count, end_rows, lengths)
        total_return, total_span, total_squares = 0.0, 0, 0.0
        for k in range(count):
            total_return += returns[end_rows[k], asset]
            total_span += lengths[k]
        for t in range(row_count):
            centred[t, asset] = 0.0
        if count < 2 or total_span < MIN_COVERAGE * row_count:
            variances[asset] = np.nan
            continue
        for k in range(count):
            deviation = returns[end_rows[k], asset] - total_return * lengths[k] / total_span
            centred[end_rows[k], asset] = deviation
            total_squares += deviation * deviation
            for t in range(end_rows[k] + 1 - lengths[k], end_rows[k] + 1):
                spans[index, t], backfilled[index, t] = lengths[k], deviation
        variances[asset] = total_squares / total_span * count / (count - 1)


@python_or_inlined
def _list_spans(returns: Floats, missing: Flags, end_rows: Integers, lengths: Integers) -> int:
    """Write the last row and the span of each return between valid prices; return their count.

    Unchanged closes directly before a missing one are the start of a stale run, and are not valid.
    """
    count, next_valid_row, is_missing = 0, -1, False
    for row in range(len(returns), -1, -1):
        is_missing = missing[row] or (is_missing and row > 0 and returns[row - 1] == 0)
        if not is_missing:
            if next_valid_row >= 0:
                end_rows[count], lengths[count] = next_valid_row - 1, next_valid_row - row
                count += 1
            next_valid_row = row
    return count


@python_or_inlined
def _drop_halts(count: int, end_rows: Integers, lengths: Integers) -> int:
    """Remove the halts from the first `count` spans, and return the number that remain.

    The longest recurring span is the third longest, or in a small sample the second longest.
    """
    longest = second = third = 0
    for k in range(count):
        third = max(third, min(second, lengths[k]))
        second = max(second, min(longest, lengths[k]))
        longest = max(longest, lengths[k])
    max_span, kept_count = SPAN_MARGIN * (third if count >= SMALL_SAMPLE_COUNT else second), 0
    for k in range(count):
        if lengths[k] <= max_span:
            end_rows[kept_count], lengths[kept_count] = end_rows[k], lengths[k]
            kept_count += 1
    return kept_count


def find_incomplete_windows(missing: Flags, starts: Integers, stops: Integers) -> Flags:
    """Return whether `missing[start:stop]` has any True entry, for each start and stop."""
    counts = np.concatenate([[0], missing.any(axis=1).cumsum()])
    return counts[stops] > counts[starts]
