"""Conversion of quoted prices to total-return prices."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...core.prices import TOTAL_LOSS, format_timestamp
from ...errors import DataError
from ...formats import format_count, format_truncated_list
from ..tables.dates import Timestamps
from ..tables.headers import ACTION_ROLES, CRSP_PRICE_HEADERS, normalize_header
from ..tables.load_options import LoadOptions
from ..tables.merging import concatenate_series, sort_bars
from ..tables.series import AssetSeries
from .actions import SPLIT_DATE_TOLERANCE, CorporateActions
from .evidence import compute_adjustment_factors
from .jumps import JumpContext, check_jumps
from .user_splits import Split, group_splits_by_asset

_ADJUSTMENT_ROLES = {*ACTION_ROLES} - {"delisting_return"}
_RANGE_ROLES = ("open", "high", "low")


def adjust_to_total_return(
    assets: list[list[AssetSeries]], options: LoadOptions, splits: Sequence[Split], adjusted: bool
) -> tuple[list[AssetSeries], tuple[str, ...], tuple[str, ...]]:
    """Adjust each asset's parts into bars that end at its last quoted close.

    Returns:
        The bars, the notes, and the names of the assets with a stated delisting return.
    """
    names = [max(parts, key=_count_rows).asset for parts in assets]
    splits_by_asset = group_splits_by_asset(splits, names)
    segments = [
        _Segment(index, rows, sort_bars(rows, options.period))
        for index, parts in enumerate(assets)
        for rows in _merge_by_close_role(parts)
    ]
    segments = [segment for segment in segments if _count_rows(segment.bars)]
    for segment in segments:
        asset_splits = splits_by_asset.get(segment.asset_index, [])
        segment.user_splits = _select_user_splits(asset_splits, segment, segments)
        if segment.user_splits or segment.rows.values.keys() & _ADJUSTMENT_ROLES:
            segment.actions = CorporateActions(
                segment.rows, segment.bars, options, segment.user_splits
            )
    _resolve_actions([segment.actions for segment in segments if segment.actions], adjusted)

    adjusted_parts: dict[int, list[AssetSeries]] = defaultdict(list)
    jump_contexts: dict[int, JumpContext] = {}
    for segment in segments:
        (parts := adjusted_parts[segment.asset_index]).append(_adjust_segment(segment))
        jump_contexts[segment.asset_index] = segment.build_jump_context(len(parts) == 1)
    merged = {
        index: parts[0] if len(parts) == 1 else sort_bars(concatenate_series(parts), options.period)
        for index, parts in adjusted_parts.items()
    }
    if not merged:
        raise DataError(f"{assets[0][0].origin}: there is no price in this period.")
    notes = _format_notes(segments, options)
    if not (adjusted or options.needs_compounding):
        notes += check_jumps([(merged[i], jump_contexts[i]) for i in merged], options.period)
    delisted = {}
    for segment in segments:
        bars = merged[segment.asset_index]
        if delisting := _find_delisting_return(segment.rows, bars.timestamps.local[-1]):
            merged[segment.asset_index] = _apply_delisting_return(bars, *delisting, options.returns)
            time, value = delisting
            delisted[bars.asset] = f"{bars.asset} {value:+.0%} on {format_timestamp(time)}"
    if listing := format_truncated_list([*delisted.values()]):
        notes.append(f"Last prices include delisting returns: {listing}.")
    return list(merged.values()), tuple(notes), tuple(delisted)


@dataclass
class _Segment:
    """The rows of one asset that have an adjusted close, or those that have none."""

    asset_index: int
    rows: AssetSeries
    bars: AssetSeries
    user_splits: list[Split] = field(default_factory=list)
    actions: CorporateActions | None = None

    def build_jump_context(self, is_only_segment: bool) -> JumpContext:
        values, actions = self.bars.values, self.actions
        user_split_times = [split.time for split in self.user_splits]
        if not is_only_segment:
            return JumpContext(user_split_times=user_split_times)
        if "adj_close" in values or actions is None:
            return JumpContext("adj_close" in values, user_split_times)
        is_crsp = normalize_header(self.bars.headers.get("close", "")) in CRSP_PRICE_HEADERS
        lists_splits = "split" in values or "factor" in values or (is_crsp and "return" in values)
        unmatched_times = actions.times[(actions.splits != 0) & ~actions.pending_split_mask]
        intervals = [
            (time - SPLIT_DATE_TOLERANCE, time + SPLIT_DATE_TOLERANCE) for time in unmatched_times
        ]
        return JumpContext(lists_splits or bool(actions.source_role), user_split_times, intervals)


def _count_rows(series: AssetSeries) -> int:
    return len(series.timestamps.local)


def _merge_by_close_role(parts: list[AssetSeries]) -> list[AssetSeries]:
    if len(parts) == 1:
        return parts
    parts_by_role = defaultdict(list)
    for part in parts:
        parts_by_role[part.close_role].append(part)
    return [concatenate_series(group) for group in parts_by_role.values()]


def _select_user_splits(
    splits: list[Split], segment: _Segment, segments: list[_Segment]
) -> list[Split]:
    """Return the splits for `segment`. Of two segments, the one without `adj_close` gets them."""
    is_sibling = (
        other_segment.asset_index == segment.asset_index and other_segment is not segment
        for other_segment in segments
    )
    return [] if splits and "adj_close" in segment.bars.values and any(is_sibling) else splits


def _resolve_actions(all_actions: list[CorporateActions], adjusted: bool) -> None:
    """Determine which actions to apply, pooling scores of tables with the same headers.

    Such tables are assumed to come from one vendor.
    """
    groups = defaultdict(list)
    for actions in all_actions:
        groups[tuple(actions.bars.headers.values())].append(actions)
    for group in groups.values():
        split_score = sum(actions.score_splits() for actions in group)
        for actions in group:
            actions.resolve_splits(split_score)
        # No dividend counts for more than 1, so that a faulty one cannot decide for other assets.
        unresolved = [actions for actions in group if not actions.source_role]
        counts = np.array([np.count_nonzero(actions.dividends) for actions in unresolved])
        scores = [actions.score_dividends() for actions in unresolved]
        dividend_score = np.clip(scores, -counts, counts).sum()
        for actions in group:
            actions.resolve_dividends(dividend_score + max(split_score, 0.0), adjusted)


def _adjust_segment(segment: _Segment) -> AssetSeries:
    """Adjust the closes, and scale opens, highs and lows to match. Volumes are unchanged."""
    bars, actions = segment.bars, segment.actions
    raw_values, role = bars.values, bars.close_role
    if len(raw_values) == 1 and role == "close" and actions is None:
        return bars
    close, as_traded = raw_values[role], raw_values.get("raw_close", raw_values.get("close"))
    adjustment_factors: np.ndarray | float = 1.0
    if actions is not None:
        as_traded = actions.compute_as_traded()
        if (steps := actions.compute_pending_steps()).any():
            close = close * (adjustment_factors := compute_adjustment_factors(steps))
            if not (close.min() > 0 and close.max() < np.inf):
                raise DataError(f"{bars.origin}: the splits of {bars.asset} multiply out of range.")
    values, quoted = {"close": close}, raw_values.get("close")
    factor = None if quoted is None or quoted is close else close / quoted
    for name in _RANGE_ROLES:
        if role == "adj_close" and f"adj_{name}" in raw_values:
            values[name] = raw_values[f"adj_{name}"] * adjustment_factors
        elif name in raw_values and quoted is not None:
            values[name] = raw_values[name] if factor is None else raw_values[name] * factor
    if "volume" in raw_values:
        values["volume"] = raw_values["volume"]
    lists_splits = actions is not None and ("split" in raw_values or bool(actions.source_role))
    if as_traded is not None and (as_traded is not close or lists_splits):
        values["as_traded"] = as_traded
        is_adjusted_volume = "adj" in normalize_header(bars.headers.get("volume", ""))
        volume_prices = close if is_adjusted_volume or quoted is None else quoted
        if "volume" in raw_values and volume_prices is not as_traded:
            values["money_traded"] = raw_values["volume"] * volume_prices
    return replace(bars, values=values, headers={"close": bars.headers.get(role, "")})


def _format_notes(segments: list[_Segment], options: LoadOptions) -> list[str]:
    """Return notes on the actions in the period that were applied or already included."""
    applied: Counter[str] = Counter()
    already_adjusted_count = 0
    sources, unused = defaultdict(list), defaultdict(list)
    for segment in segments:
        if (actions := segment.actions) is None:
            continue
        in_period, headers = options.period.contains(actions.times), segment.bars.headers
        splits = np.flatnonzero(actions.splits * in_period)
        dividend_count = len(np.flatnonzero(actions.dividends * in_period))
        split_count = int(actions.pending_split_mask[splits].sum())
        pending_count = dividend_count if actions.has_pending_dividends else 0
        applied.update(split=split_count, dividend=pending_count)
        correction_count = len(np.flatnonzero(actions.corrections * in_period))
        applied["omitted or repeated distribution"] += correction_count
        if not actions.source_role:
            already_adjusted_count += len(splits) - split_count + dividend_count - pending_count
        elif actions.source_role != "adj_close":
            sources[headers[actions.source_role]].append(segment.bars.asset)
        for role in actions.unused_roles:
            unused[headers.get(role, role)].append(segment.bars.asset)
    notes = [
        f"Closes are adjusted for splits and dividends by the column {header!r} "
        f"({format_truncated_list(names)})."
        for header, names in sources.items()
    ]
    if applied_texts := [format_count(count, noun) for noun, count in applied.items() if count]:
        notes.append(f"Closes are adjusted for {' and '.join(applied_texts)}.")
    if already_adjusted_count:
        count_text = format_count(already_adjusted_count, "corporate action")
        notes.append(f"The closes already allow for the {count_text} listed.")
    return notes + [
        f"The column {header!r} does not follow the closes, and is not used "
        f"({format_truncated_list(names)})."
        for header, names in unused.items()
    ]


def _find_delisting_return(
    rows: AssetSeries, last_bar: np.datetime64
) -> tuple[np.datetime64, float] | None:
    """Return the time and value of the last delisting return from `last_bar` on, or None."""
    returns, times = rows.values.get("delisting_return"), rows.timestamps.local
    if returns is None:
        return None
    matches = np.flatnonzero((times >= last_bar) & (returns != 0) & np.isfinite(returns))
    return (times[matches[-1]], float(returns[matches[-1]])) if matches.size else None


def _apply_delisting_return(
    bars: AssetSeries, time: np.datetime64, delisting_return: float, returns: bool | str
) -> AssetSeries:
    """Apply `delisting_return` to the last bar or, if `time` is later, to an appended bar.

    The appended bar opens at the new price.
    """
    times = bars.timestamps.local
    if adds_bar := time > times[-1]:
        values = {name: np.append(numbers, numbers[-1]) for name, numbers in bars.values.items()}
        times = np.append(times, time)
    else:
        values = {name: numbers.copy() for name, numbers in bars.values.items()}
    close = values["close"]
    if returns:
        unit = 100 if returns == "percent" else 1
        compounded = close[-1] + delisting_return + close[-1] * delisting_return / unit
        close[-1] = delisting_return if adds_bar else compounded
        return bars.with_data(Timestamps(times), values)
    for name in values.keys() & {"close", "as_traded"}:
        values[name][-1] *= max(1 + delisting_return, TOTAL_LOSS)
    for name in values.keys() & {"open", "high", "low"} if adds_bar else ():
        values[name][-1] = close[-1]
    for name, extremum in (("high", np.fmax), ("low", np.fmin)):
        if name in values:
            values[name][-1] = extremum(values[name][-1], close[-1])
    return bars.with_data(Timestamps(times), values)
