"""Parser for user-specified splits, such as KO:2012-08-13:2."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.prices import parse_timestamp
from ...errors import SettingError, make_unknown_name_error
from ..tables.number_parsing import parse_split_ratio

_SPLIT_PATTERN = re.compile(r"(.+?):(\d{4}-?\d\d-?\d\d(?:[ T]\d\d:\d\d:\d\d)?):(.+)")


class Split(NamedTuple):
    asset: str
    time: np.datetime64
    """The first day at the new price."""
    ratio: float
    """New shares per old share. 1 marks the move on that day as a real return."""


def parse_splits(raw_splits: Any) -> list[Split]:
    """Parse splits from strings, (asset, date, ratio) triples or {asset: {date: ratio}}."""
    splits: dict[tuple[str, np.datetime64], Split] = {}
    for entry in _iterate_entries(raw_splits):
        match = _SPLIT_PATTERN.fullmatch(entry.strip()) if isinstance(entry, str) else None
        parts = match.groups() if match else entry
        is_triple = isinstance(parts, tuple | list) and len(parts) == 3
        if not is_triple or not (ratio := parse_split_ratio(str(parts[2]))):
            raise SettingError(
                "--split (in Python, splits=) takes ASSET:DATE:RATIO, such as KO:2012-08-13:2 or "
                f"C:2011-05-09:1/10, not {entry!r:.60}."
            )
        time = parse_timestamp(parts[1], "The date of a split").to_datetime64().astype("M8[us]")
        split = Split(str(parts[0]).strip(), time, ratio)
        if splits.setdefault(split[:2], split) != split:
            raise SettingError(f"--split gives {split.asset} two ratios for {parts[1]}.")
    return list(splits.values())


def group_splits_by_asset(splits: Sequence[Split], assets: Sequence[str]) -> dict[int, list[Split]]:
    """Group `splits` by index in `assets`. Case matters only where it distinguishes two assets."""
    indices = {name.casefold(): index for index, name in enumerate(assets)}
    indices |= {name: index for index, name in enumerate(assets)}
    grouped = defaultdict(list)
    for split in splits:
        if (index := indices.get(split.asset, indices.get(split.asset.casefold()))) is None:
            raise make_unknown_name_error("asset in --split", split.asset, assets)
        grouped[index].append(split)
    return grouped


def _iterate_entries(raw_splits: Any) -> Iterator[Any]:
    if isinstance(raw_splits, Mapping):
        for key, value in raw_splits.items():
            if hasattr(value, "items"):
                yield from ((key, time, ratio) for time, ratio in value.items())
            else:
                yield (*key, value) if isinstance(key, tuple) else (key, *np.ravel(value).tolist())
    elif isinstance(raw_splits, str):
        yield from raw_splits.split(",")
    elif isinstance(raw_splits, Iterable):
        for entry in raw_splits:
            yield from entry.split(",") if isinstance(entry, str) else [entry]
    elif raw_splits is not None:
        yield raw_splits
