"""Every limit on a rule's weights, parsed from the options of a run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

lazy import numpy as np

from ..errors import SettingError, make_unknown_name_error
from ..formats import format_truncated_list
from .parameters import number, parse_fraction
lazy from .projection import WeightLimits

if TYPE_CHECKING:
    from .config import RunConfig
    from .history import History

type Caps = float | str | Mapping[str, float] | Mapping[str | None, float]
"""One cap, or caps by name, where the key None or a bare number in the text is for the others."""

CAPACITY_TOLERANCE = 1e-9
CAP_EXAMPLES = {"max_weight": "AAPL:0.05,0.1", "max_group_weight": "Tech:0.3,Energy:0.1"}


@dataclass(frozen=True, eq=False)
class Groups:
    """The group of each asset."""

    source: str
    by_asset: Mapping[str, str]
    inputs: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return self.source


def parse_caps(option: str, value: Any, upper_bound: float) -> dict[str | None, float]:
    """Return the caps in `value` by name, with the key None for those that are not named.

    Raises:
        SettingError: If a name is repeated, or a cap is not a fraction of at most `upper_bound`.
    """
    if value is None:
        return {}
    pairs: list[tuple[Any, Any]] = [(None, value)]
    if isinstance(value, str):
        parts = (part.rpartition(":") for part in value.split(",") if part.strip())
        pairs = [(name if colon else None, parse_fraction(text)) for name, colon, text in parts]
    elif hasattr(value, "items"):
        pairs = list(value.items())
    caps = {name if name is None else str(name).strip(): cap for name, cap in pairs}
    is_named = caps.keys() != {None}
    bounds = number(at_least=0, at_most=upper_bound)
    is_valid = (
        len(caps) == len(pairs) and "" not in caps and all(map(bounds.is_valid, caps.values()))
    )
    if not (caps and is_valid and (is_named or caps[None] > 0)):
        expected = (
            f"give each name one fraction from 0 to {upper_bound:g}, as in {CAP_EXAMPLES[option]}"
            if is_named
            else f"be a fraction above 0 and at most {upper_bound:g}, such as 0.15"
        )
        raise SettingError(f"{option} must {expected}, not {value!r:.200}.")
    return {name: float(cap) for name, cap in caps.items()}


@dataclass(frozen=True, eq=False)
class Constraints:
    """The limits on a rule's targets. Weights are fractions of the allocation."""

    asset_caps: Mapping[str | None, float]
    """The upper bound of each absolute weight, as `parse_caps` returns it."""
    groups: Groups | None
    group_caps: Mapping[str | None, float]
    max_turnover: float | None
    allow_short: bool
    max_gross: float

    @classmethod
    def from_config(cls, config: RunConfig) -> Constraints:
        """Raise `SettingError` if `groups` and `max_group_weight` do not match."""
        groups = config.groups
        group_caps = parse_caps("max_group_weight", config.max_group_weight, config.max_leverage)
        if groups is None and group_caps:
            raise SettingError(
                f"max_group_weight={config.max_group_weight!r} requires the group of each asset. "
                "Give --groups FILE (groups=)."
            )
        if groups is not None:
            if not group_caps:
                raise SettingError(
                    f"groups={groups} has no effect without --max-group-weight (max_group_weight=)."
                )
            _check_names("group in max_group_weight", group_caps, [*groups.by_asset.values()])
        return cls(
            parse_caps("max_weight", config.max_weight, config.max_leverage),
            groups,
            group_caps,
            None if config.max_turnover is None else float(config.max_turnover),
            bool(config.allow_short),
            config.max_gross_weight,
        )

    @property
    def limits_weights(self) -> bool:
        return bool(self.asset_caps or self.group_caps)

    @property
    def is_uniform(self) -> bool:
        """Whether the only limit on weights, if there is any, is one cap for all assets."""
        return not self.group_caps and self.asset_caps.keys() <= {None}

    @property
    def largest_cap(self) -> float | None:
        """An upper bound of every absolute weight, or None if some asset may have no cap."""
        return max(self.asset_caps.values()) if None in self.asset_caps else None

    def get_limits(self, history: History) -> WeightLimits:
        """Return the limits of the assets in `history`. The synthetic bond needs no group.

        Raises:
            SettingError: If one of the assets has no group.
        """
        market = history.market
        bond = None if market.bond is None else market.assets[market.bond]
        return _get_checked_limits(self, tuple(history.assets), bond)

    def check_assets(self, assets: Sequence[str]) -> None:
        """Raise `SettingError` unless a fully invested portfolio of `assets` meets the limits.

        One cap for all assets is exempt: the weight that it leaves is held as cash.
        """
        if self.is_uniform:
            return
        _check_names("asset in max_weight", self.asset_caps, assets)
        if self.groups is not None:
            assets = [asset for asset in assets if asset in self.groups.by_asset]
        if (capacity := self._build_limits(assets).capacity) < 1 - CAPACITY_TOLERANCE:
            options = {"max_weight": self.asset_caps, "max_group_weight": self.group_caps}
            settings = [f"{name}={format_caps(caps)}" for name, caps in options.items() if caps]
            raise SettingError(
                f"No fully invested portfolio meets {' and '.join(settings)}: at most "
                f"{100 * capacity:.4g}% can be invested. Raise the limits. To hold cash, give "
                "allocation, of which the limits are fractions."
            )

    def _build_limits(self, assets: Sequence[str]) -> WeightLimits:
        groups_by_asset = {} if self.groups is None else self.groups.by_asset
        indices: dict[str | None, int] = {}
        groups = [indices.setdefault(groups_by_asset.get(name), len(indices)) for name in assets]
        group_caps = [
            math.inf if name is None else _get_cap(self.group_caps, name) for name in indices
        ]
        return WeightLimits.from_groups(
            np.array([_get_cap(self.asset_caps, name) for name in assets], float),
            np.array(groups, np.int64),
            np.array(group_caps, float),
            self.max_gross,
            self.allow_short,
        )


def format_caps(caps: Mapping[str | None, float]) -> str:
    """Return `caps` in the syntax of the command line."""
    return ",".join(f"{name}:" * (name is not None) + f"{cap:g}" for name, cap in caps.items())


@lru_cache(maxsize=32)
def _get_checked_limits(
    constraints: Constraints, assets: tuple[str, ...], bond: str | None
) -> WeightLimits:
    if (groups := constraints.groups) is not None and (
        ungrouped := [name for name in assets if name not in groups.by_asset and name != bond]
    ):
        raise SettingError(
            f"groups={groups} has no group for {format_truncated_list(ungrouped)}. Give every "
            "traded asset a group."
        )
    return constraints._build_limits(assets)


def _get_cap(caps: Mapping[str | None, float], name: str) -> float:
    return caps.get(name, caps.get(None, math.inf))


def _check_names(subject: str, caps: Mapping[str | None, float], names: Sequence[str]) -> None:
    for name in sorted(map(str, caps.keys() - {None, *names})):
        raise make_unknown_name_error(subject, name, list(dict.fromkeys(names)))
