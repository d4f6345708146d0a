"""One asset's splits and dividends, and detection of whether its prices are adjusted for them."""

from collections.abc import Sequence

import numpy as np

from ...core.prices import format_timestamp
from ...errors import DataError
from ..tables.headers import format_columns_option, normalize_header
from ..tables.load_options import LoadOptions
from ..tables.series import AssetSeries
from .evidence import (
    DECISIVE_SCORE,
    compute_adjustment_factors,
    compute_on_tick_fraction,
    compute_overnight_moves,
    score_steps,
)
from .implied_steps import (
    LARGE_STEP,
    compute_factor_steps,
    correct_distributions,
    infer_steps_from_factor,
    infer_steps_from_previous_close,
    infer_steps_from_returns,
)
from .user_splits import Split

SPLIT_DATE_TOLERANCE = np.timedelta64(45, "D")
"""The maximum difference between the dates that sources list for one split."""
_MAX_DIVIDEND_YIELD = 0.15
_CUMULATIVE_SPLIT_HEADERS = ("cfacpr", "dlycumfacpr", "ajexdi", "ajexm")


class CorporateActions:
    """One asset's corporate actions, as adjustment steps.

    A step is the log of the factor that a bar applies to all earlier prices: -0.69 for a
    two-for-one split.

    Args:
        rows: All the asset's rows, since an event may be on a row without a price.
        bars: The rows that have a price, in ascending time order.
        user_splits: The splits that the user specified.
    """

    def __init__(
        self,
        rows: AssetSeries,
        bars: AssetSeries,
        options: LoadOptions,
        user_splits: Sequence[Split],
    ) -> None:
        self.bars, self._rows, self._options, self._user_splits = bars, rows, options, user_splits
        self.times, values = bars.timestamps.local, bars.values
        self.quoted_closes = values["close"] if "close" in values else values["adj_close"]
        """The input closes, before any adjustment by this class."""
        self.source_role: str | None = None
        """The role of the column that `implied_steps` is derived from."""
        self.unused_roles: list[str] = []
        """The roles of columns that are inconsistent with the closes."""
        self.implied_steps = self._compute_implied_steps()
        self.splits = self._compute_split_steps()
        self._payments = self._read_payments("dividend"), self._read_payments("capital_gain")
        self.dividends = self._payments[0] + self._payments[1]
        self.corrections = np.zeros(len(self.times))
        """The steps that an adjusted close omits or counts twice."""
        self.pending_split_mask = np.zeros(len(self.times), bool)
        self.has_pending_dividends = False
        self._moves = self._compute_residual_moves(self.implied_steps)
        self._split_rows = split_rows = np.flatnonzero(self.splits)
        self._split_scores = score_steps(self._moves, split_rows, self.splits[split_rows])
        self._is_split_implied = (abs(self.implied_steps) > abs(self.splits) / 2)[split_rows]

    @property
    def is_vendor_adjusted(self) -> bool:
        """Whether the split header is that of yfinance, whose prices are already adjusted."""
        header = normalize_header(self.bars.headers.get("split", ""))
        return header == "stocksplits" and not self.source_role

    def score_splits(self) -> float:
        """Return the log-likelihood ratio that the closes are unadjusted for the listed splits."""
        return float(np.sum(self._split_scores[~self._is_split_implied]))

    def resolve_splits(self, pooled_score: float) -> None:
        """Determine which listed splits to apply, and add the user's splits.

        `pooled_score` is the score of all assets with the same headers. It is used only where the
        scores of the split and of this asset are inconclusive.
        """
        fallback_score = self.score_splits()
        if abs(fallback_score) <= DECISIVE_SCORE:
            fallback_score = pooled_score + (-2 if self.is_vendor_adjusted else 1)
        is_decisive = abs(self._split_scores) > DECISIVE_SCORE / 2
        is_unadjusted = np.where(is_decisive, self._split_scores, fallback_score) > 0
        self.pending_split_mask[self._split_rows] = is_unadjusted & ~self._is_split_implied
        for split in self._user_splits:
            self._add_split(split.time, split.ratio)

    def _add_split(self, time: np.datetime64, ratio: float) -> None:
        """Add a user-specified split, replacing any listed split of that ratio near `time`."""
        row, step = int(np.searchsorted(self.times, time)), -np.log(ratio)
        name, date_text = self.bars.asset, format_timestamp(time)
        if not 0 < row < len(self.times):
            raise self._make_error(
                f"--split names {date_text}, but the prices of {name} run from "
                f"{format_timestamp(self.times[0])} to {format_timestamp(self.times[-1])}."
            )
        if ratio == 1:
            return
        if score_steps(self._moves, np.array([row]), np.array([step]))[0] < -DECISIVE_SCORE / 2:
            raise self._make_error(
                f"--split gives {name} {ratio:g} shares for one on {date_text}, but its price "
                f"moves by {np.expm1(self._moves[row]):+.0%} there. Give the first day at the new "
                "price, or leave the option out if the prices already allow for the split."
            )
        is_near = abs(self.times - time) < SPLIT_DATE_TOLERANCE
        self.splits[is_near & (abs(self.splits - step) < 0.05)] = 0.0
        self.splits[row], self.pending_split_mask[row] = step, True

    def score_dividends(self) -> float:
        """Return the log-likelihood ratio that the closes are unadjusted for listed dividends."""
        rows = np.flatnonzero(self.dividends)
        if not rows.size:
            return 0.0
        applied_steps = self.implied_steps + self.splits * self.pending_split_mask
        moves = self._compute_residual_moves(applied_steps)
        score = float(score_steps(moves, rows, self._compute_dividend_steps()[rows]).sum())
        # A vendor's adjustment leaves whole-cent prices only after the last dividend.
        split_factors = compute_adjustment_factors(self.splits * ~self._quoted_split_mask)
        parts = np.split(self.quoted_closes / split_factors, [rows[-1]])
        on_tick_before, on_tick_after = map(compute_on_tick_fraction, parts)
        is_rescaled = on_tick_before < 0.3 and on_tick_after > 0.9
        return score - 2 * DECISIVE_SCORE * is_rescaled + 2 * (on_tick_before > 0.9)

    def resolve_dividends(self, pooled_score: float, adjusted: bool) -> None:
        rows = np.flatnonzero(self.dividends)
        if not rows.size:
            return
        if self._are_dividends_implied(rows):
            is_unadjusted = (abs(self.implied_steps[rows]) > 1e-3).any()
            if self.source_role == "adj_close" and (
                is_unadjusted or self.score_dividends() > DECISIVE_SCORE / 2
            ):
                self.corrections = (self.splits == 0) * correct_distributions(
                    self.quoted_closes, self.implied_steps, *self._payments
                )
            return
        if self._quoted_split_mask.any() or self.source_role == "adj_close":
            self.has_pending_dividends = True  # no vendor adjusts for dividends but not splits
            return
        if "raw_close" in self.bars.values and (rows := rows[self.splits[rows] == 0]).size:
            # The unadjusted close shows directly whether the close has steps at the dividends.
            steps = np.diff(np.log(self.bars.values["raw_close"] / self.quoted_closes))[rows - 1]
            expected = self._compute_dividend_steps()[rows]
            self.has_pending_dividends = bool(np.nanmedian(steps / expected) < 0.5)
            return
        is_vendor_adjusted = self.is_vendor_adjusted or adjusted
        prior_score = -4 if is_vendor_adjusted else -1 if self.splits.any() else 2
        prior_score += 4 * ("dividend" in self._options.columns)
        asset_score = self.score_dividends()
        score = asset_score if abs(asset_score) > DECISIVE_SCORE else pooled_score
        self.has_pending_dividends = score + prior_score > 0

    def compute_pending_steps(self) -> np.ndarray:
        """Return the steps still to apply to the adjusted close or, without one, to the close."""
        implied_steps = self.corrections if self.source_role == "adj_close" else self.implied_steps
        steps: np.ndarray = self.splits * self.pending_split_mask + implied_steps
        if self.has_pending_dividends:
            steps += self._compute_dividend_steps()
        return steps

    def compute_as_traded(self) -> np.ndarray | None:
        """Return the as-traded closes, or None if the data does not distinguish them."""
        values = self.bars.values
        if "raw_close" in values:
            return values["raw_close"]
        reversed_steps = self.splits * ~self._quoted_split_mask
        if not (self.has_pending_dividends or self.source_role):
            factor = 1.0
            for row in np.flatnonzero(self.dividends > 0)[::-1].tolist():
                previous_close = self.quoted_closes[row - 1]
                step = previous_close / (previous_close + self.dividends[row] * factor)
                reversed_steps[row] += np.log(step)
                factor *= step
        if reversed_steps.any():
            as_traded: np.ndarray = self.quoted_closes / compute_adjustment_factors(reversed_steps)
            return as_traded
        return values.get("close")

    def _make_error(self, message: str) -> DataError:
        return DataError(f"{self.bars.origin}: {message}")

    @property
    def _quoted_split_mask(self) -> np.ndarray:
        """Mask of the listed splits at which the quoted closes jump."""
        is_implied = (abs(self.implied_steps) > abs(self.splits) / 2) & (self.splits != 0)
        has_jump: np.ndarray = self.pending_split_mask | is_implied
        return has_jump

    def _compute_residual_moves(self, steps: np.ndarray) -> np.ndarray:
        opens = self.bars.values.get("open") if "close" in self.bars.values else None
        residuals: np.ndarray = compute_overnight_moves(self.quoted_closes, opens) - steps
        return residuals

    def _compute_implied_steps(self) -> np.ndarray:
        values, zero_steps = self.bars.values, np.zeros(len(self.times))
        if "adj_close" in values:
            self.source_role = "adj_close"
            log_ratio = np.log(self.quoted_closes / values["adj_close"])
            return np.nan_to_num(np.diff(log_ratio, prepend=log_ratio[0]))
        for role in (role for role in ("return", "factor", "previous_close") if role in values):
            if role == "factor":
                steps: np.ndarray | None = infer_steps_from_factor(
                    self.quoted_closes, values.get("open"), values[role]
                )
            elif len(self.times) > 1:
                infer = (
                    infer_steps_from_returns
                    if role == "return"
                    else infer_steps_from_previous_close
                )
                steps = infer(self.times, self.quoted_closes, values[role])
            else:
                continue
            if steps is None:
                self._discard_column(role)
            elif steps[1:].any():
                self.source_role = role
                return np.append(0.0, steps[1:])
        return zero_steps

    def _compute_split_steps(self) -> np.ndarray:
        """Return the split steps. The prices determine whether 2 or 0.5 means two-for-one."""
        steps, column = np.zeros(len(self.times)), self.bars.values.get("split")
        if column is None:
            return steps
        if normalize_header(self.bars.headers.get("split", "")) in _CUMULATIVE_SPLIT_HEADERS:
            log_factors = np.log(np.where((column > 0) & (column < np.inf), column, np.nan))
            valid_rows = np.flatnonzero(~np.isnan(log_factors))
            steps[valid_rows[1:]] = np.diff(log_factors[valid_rows])
            return steps
        event_mask = (column > 0) & (column != 1)
        if np.count_nonzero(event_mask[1:] & event_mask[:-1]) > event_mask.sum() / 4:
            steps = compute_factor_steps(column)
        else:
            times, ratios = _list_unique_events(self._rows, "split")
            rows, ratios = np.searchsorted(self.times, times[ratios > 0]), ratios[ratios > 0]
            in_range = (rows > 0) & (rows < len(steps))
            np.add.at(steps, rows[in_range], -np.log(ratios[in_range]))
        rows, moves = np.flatnonzero(steps), self._compute_residual_moves(0 * steps)
        scores = (score_steps(moves, rows, sign * steps[rows]) for sign in (-1, 1))
        inverted_score, direct_score = (np.maximum(values, 0).sum() for values in scores)
        return -steps if inverted_score > direct_score + DECISIVE_SCORE / 2 else steps

    def _read_payments(self, role: str) -> np.ndarray:
        """Return the payments per bar, ignoring a column that repeats the annual dividend."""
        amounts = self._align_to_bars(role)
        years = (self.times[-1] - self.times[0]) / np.timedelta64(365, "D")
        on_most_bars = len(amounts) > 5 and np.count_nonzero(amounts) > len(amounts) / 2
        if on_most_bars and np.sum(amounts / self.quoted_closes) > _MAX_DIVIDEND_YIELD * years:
            self._discard_column(role)
            return np.zeros(len(amounts))
        return amounts

    def _discard_column(self, role: str) -> None:
        if role in self._options.columns:
            raise self._make_error(
                f"the column {self.bars.headers[role]!r} does not follow the closes of "
                f"{self.bars.asset}, so it cannot be their {role.replace('_', ' ')}."
            )
        self.unused_roles.append(role)

    def _align_to_bars(self, role: str) -> np.ndarray:
        """Assign each event of `role` to the first priced bar on or after its date."""
        amounts = np.zeros(len(self.times))
        if role in self._rows.values:
            times, payments = _list_unique_events(self._rows, role)
            rows = np.searchsorted(self.times, times)
            in_range = (rows > 0) & (rows < len(amounts))
            np.add.at(amounts, rows[in_range], payments[in_range])
        return amounts

    def _compute_dividend_steps(self) -> np.ndarray:
        """Return the dividend steps relative to the previous close, as Yahoo and CRSP do."""
        rows, steps = np.flatnonzero(self.dividends), np.zeros(len(self.times))
        split_factors = np.exp((self.splits * self._quoted_split_mask)[rows])
        yields = self.dividends[rows] / (self.quoted_closes[rows - 1] * split_factors)
        is_valid = (yields > 0) & (yields < 1)
        for row in rows[~is_valid & self._options.period.contains(self.times[rows])][:1]:
            raise self._make_error(
                f"{self.bars.asset} has a dividend of {self.dividends[row]:g} on "
                f"{format_timestamp(self.times[row])}, beside a price of "
                f"{self.quoted_closes[row - 1]:g}. Correct it, or leave the column out with "
                f"{format_columns_option(dividend=None)}."
            )
        steps[rows[is_valid]] = np.log1p(-yields[is_valid])
        return steps

    def _are_dividends_implied(self, rows: np.ndarray) -> bool:
        """Return whether `implied_steps` already includes the dividends at `rows`.

        An adjusted close is assumed to include them, unless it has steps only at splits.
        """
        if self.source_role is None:
            return False
        is_small, has_no_split = abs(self.implied_steps) <= LARGE_STEP, self.splits == 0
        is_adjusted_close = self.source_role == "adj_close"
        if is_adjusted_close and is_small.all():
            return True
        yields = self.dividends[rows] / self.quoted_closes[rows - 1]
        expected = -np.nansum(yields * has_no_split[rows])
        small_total = self.implied_steps[is_small & has_no_split].sum()
        return bool(small_total <= expected / 3 and (expected or is_adjusted_close))


def _list_unique_events(rows: AssetSeries, role: str) -> Sequence[np.ndarray]:
    """Return the times and values of the events in column `role`, without duplicate rows."""
    values = rows.values[role]
    is_event = np.isfinite(values) & (values != 0) & ((values != 1) | (role != "split"))
    events = np.unique(np.rec.fromarrays([rows.timestamps.local[is_event], values[is_event]]))
    return events["f0"], events["f1"]
