"""Detects changes to the settings that a run has already read."""

from collections.abc import Collection, Sequence
from typing import Any

import backtrader as bt

from ..errors import SettingError
from .user_classes import is_library_class

COMMISSION = "the commission"


class ParameterGuard:
    """A snapshot of a strategy's built-in parameters.

    Parameters that only a user's subclass declares are the user's to change.
    """

    def __init__(self, strategy: Any, label: str) -> None:
        self._params, self._label = strategy.p, label
        builtin: Any = next(filter(is_library_class, type(strategy).__mro__))
        rule_class = type(strategy).rule_class
        keys = [
            *builtin.params._getkeys(),
            *(rule_class.Parameters.get_fields() if rule_class else ()),
        ]
        self._values = {key: getattr(self._params, key) for key in keys}

    def find_changes(self) -> list[str]:
        """Return the names of the settings that have changed."""
        values, params = self._values.items(), self._params
        return [key for key, value in values if not _is_same(value, getattr(params, key))]

    def reject_changes(self, changes: Collection[str]) -> None:
        """Raise `SettingError` if there are any `changes`."""
        if changes:
            raise SettingError(
                f"{self._label} changed {', '.join(sorted(changes))} during the run, which btfolio "
                "cannot follow. Set it before the run, or in __init__. To vary the weights, write "
                "decide or call leave_out."
            )


class SettingsGuard(ParameterGuard):
    """Also a snapshot of the commission schemes of `feeds`."""

    def __init__(
        self, strategy: bt.Strategy, feeds: Sequence[bt.AbstractDataBase], label: str
    ) -> None:
        super().__init__(strategy, label)
        self._broker, self._feeds = strategy.broker, feeds
        self._all_schemes = dict(self._broker.comminfo)
        self._schemes = self._get_schemes()

    def find_changes(self) -> list[str]:
        changes = super().find_changes()
        if self._broker.comminfo != self._all_schemes:
            self._all_schemes = dict(self._broker.comminfo)
            if self._get_schemes() != self._schemes:
                changes.append(COMMISSION)
        return changes

    def _get_schemes(self) -> list[bt.CommInfoBase]:
        return [self._broker.getcommissioninfo(feed) for feed in self._feeds]


def _is_same(old_value: Any, new_value: Any) -> bool:
    is_scalar = isinstance(old_value, int | float | str) and isinstance(
        new_value, int | float | str
    )
    return old_value is new_value or (is_scalar and old_value == new_value)
