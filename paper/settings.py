"""The settings that an account stores, and detection of changes to them between steps."""

import json
from typing import Any, cast

import numpy as np

from ..core.constraints import Groups
from ..core.interest import describe_rate
from ..core.market_data import MarketData
from ..formats import format_object, format_truncated_list
from ..research.result import is_table_setting
from .inputs import StepInputs, StrategyDescription

UNSTORED_NAMES = frozenset({"assets", "observe", "trade_from"})
"""Assets are compared after resolution, and trading starts at the first step."""
RESOLVED_OPTIONS = UNSTORED_NAMES | {"members", "groups", "cash_rate", "impact", "fill"}
"""Run options that are stored in their resolved form, under other keys."""
OPTIONS_STORED_AS_PARAMETERS = frozenset({"rebalance", "band", "lot", "allocation", "seed"})
DECISION_VERSION = 3
"""Incremented when a release changes a built-in rule's decisions."""
ACCEPT_CHANGES_OPTION = "--accept-changes (accept_changes=True)"

Settings = dict[str, Any]


def collect_settings(inputs: StepInputs, market: MarketData, row: int) -> Settings:
    """Return the settings as of `row` of `market`, ignoring assets that are listed later."""
    strategy, is_listed = inputs.strategy, market.last_closes[row] > 0
    values = {**strategy.options, **strategy.parameters}
    assets = [market.assets[asset] for asset in np.flatnonzero(is_listed)]
    groups = cast(Groups | None, strategy.options["groups"])
    return _normalize_settings(
        {
            "strategy": strategy.label,
            **{key: values[name] for name, key in _map_names_to_keys(strategy).items()},
            "assets": assets,
            "groups": groups and {name: groups.by_asset.get(name) for name in assets},
            "observed": inputs.observed.assets if inputs.observed else [],
            "bond rate": describe_rate(inputs.bond_rate),
            "sleeves": {name: value for name, value in values.items() if "." in name},
            "cash rate": describe_rate(market.cash_rate),
            "currency": inputs.currency,
            "members": market.members is not None,
            "costs": inputs.costs.describe_fees(market.bond),
            "decision version": DECISION_VERSION,
        }
    )


def has_older_decisions(stored: Settings) -> bool:
    """Return whether the last step was taken by a release whose rules may decide differently."""
    version = stored["decision version"]
    return version is not None and version != DECISION_VERSION


def describe_changes(
    stored: Settings, current: Settings, strategy: StrategyDescription
) -> list[str]:
    """Describe how the `current` settings of `strategy` differ from the `stored` ones.

    A parameter or option that is not stored had its default.
    """
    keys = _map_names_to_keys(strategy)
    defaults = _normalize_settings({key: strategy.defaults[name] for name, key in keys.items()})
    if is_other_strategy := stored["strategy"] != current["strategy"]:
        defaults = {key: value for key, value in defaults.items() if key in strategy.options}
    previous = stored | defaults | stored
    ignored_keys = ("decision version", "code") if is_other_strategy else ("decision version",)
    return [
        _describe_change(key, value, current[key])
        for key, value in previous.items()
        if key not in ignored_keys and value != current.get(key, value)
    ]


def _map_names_to_keys(strategy: StrategyDescription) -> dict[str, str]:
    """Return the stored key of each parameter and option that is compared by its value."""
    option_keys = {
        name: f"parameter {name}" if name in OPTIONS_STORED_AS_PARAMETERS else name
        for name in strategy.options
        if name not in RESOLVED_OPTIONS
    }
    return option_keys | {
        name: f"parameter {name}"
        for name in strategy.parameters
        if name not in UNSTORED_NAMES and "." not in name
    }


def _normalize_settings(settings: Settings) -> Settings:
    """Return `settings` as they are after being stored as JSON and read back."""
    normalized: Settings = json.loads(json.dumps(settings, default=_to_json_value))
    return normalized


def _describe_change(key: str, old_value: Any, new_value: Any) -> str:
    if key == "members":
        return f"the table of members is {'new' if new_value else 'no longer given'}"
    if key == "groups":
        if not (old_value and new_value):
            return f"the groups are {'new' if new_value else 'no longer given'}"
        moved = [
            name for name in old_value | new_value if old_value.get(name) != new_value.get(name)
        ]
        return format_truncated_list(
            [
                f"the group of {n} was {old_value.get(n)} and is now {new_value.get(n)}"
                for n in moved
            ]
        )
    if key == "code":
        return "the strategy's own code was edited"
    if key != "assets":
        return f"{key} was {old_value} and is now {new_value}"
    gained, lost = (
        [n for n in a if n not in b] for a, b in ((new_value, old_value), (old_value, new_value))
    )
    parts = [
        f"{verb} {', '.join(names)}"
        for verb, names in (("gained", gained), ("lost", lost))
        if names
    ]
    hint = " (for a new name, use `paper rename`)" * (len(gained) == len(lost) == 1)
    return f"the assets {' and '.join(parts) or 'are in another order'}{hint}"


def _to_json_value(value: Any) -> Any:
    if is_table_setting(value):
        return "a table"  # not compared, since it may grow between steps
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else format_object(value)
