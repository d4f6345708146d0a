"""Reading a command's options from TOML files.

A key is the long name of an option, and a value means what the same text means on the command
line. How a list, a table or a path is converted follows from the option's declaration.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any
lazy import tomllib

import click

from ..core.config import get_options
from ..errors import SettingError, add_error_context, make_unknown_name_error
from .paths import resolve_option_paths
lazy from ..strategies import registered

type Values = dict[str, Any]
"""The text, the list of texts or the flag of each option, by its name in Python."""

EXCLUSIVE_OPTIONS = (("data", "tickers", "datasets"), ("test", "folds"))
"""Giving one option of a group overrides the others too."""
SETTING_OPTIONS = ("param", "grid")
"""The options whose keys name a parameter or another option."""
SECRET_PATTERN = re.compile(r"apca|api_?key|key_id|secret|password|token")


@dataclass(frozen=True)
class LabelledStrategy:
    label: str
    strategy: str
    values: Values
    """The options of this strategy alone, with its parameters under "param"."""


def read_config(path: str, parameters: Iterable[click.Parameter], command: str) -> Values:
    """Read the file `path` into values for the `parameters` of `command`."""
    try:
        document = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise SettingError(f"Cannot read --config {path}: {error.strerror}.") from None
    except (UnicodeError, tomllib.TOMLDecodeError) as error:
        raise SettingError(f"{path} is not TOML in UTF-8: {error}.") from None
    reader = _Reader(parameters, os.path.dirname(os.path.expanduser(path)))
    with add_error_context(path):
        return reader.convert_options(document, command)


def remove_overridden(values: Values, overrides: Values, keyed_names: Iterable[str]) -> Values:
    """Return what remains of `values` beside `overrides`.

    Args:
        keyed_names: The options that take KEY=VALUE, which are overridden key by key.
    """
    settings = {
        *overrides,
        *(_get_key(item) for name in SETTING_OPTIONS for item in overrides.get(name, ())),
    }
    settings |= {name for group in EXCLUSIVE_OPTIONS if settings & {*group} for name in group}
    remaining = {name: value for name, value in values.items() if name not in settings}
    for name in values.keys() & {*keyed_names}:
        keys = settings if name in SETTING_OPTIONS else {*map(_get_key, overrides.get(name, ()))}
        remaining[name] = [item for item in values[name] if _get_key(item) not in keys]
    if isinstance(entries := remaining.get("strategies"), list):
        # An entry's own prices, and the options for reading them, are not the shared ones.
        names = {*SETTING_OPTIONS, *get_options()}
        shared = {name: value for name, value in overrides.items() if name in names}
        remaining["strategies"] = [
            replace(entry, values=remove_overridden(entry.values, shared, keyed_names))
            for entry in entries
        ]
    return remaining


def is_keyed(parameter: click.Parameter) -> bool:
    """Return whether each use of the option gives the value of one key, as in KEY=VALUE."""
    return parameter.multiple and "=" in (parameter.metavar or "")


class _Reader:
    def __init__(self, parameters: Iterable[click.Parameter], directory: str) -> None:
        self._directory = directory
        self._parameters = {
            _normalize_key(flag.lstrip("-")): parameter
            for parameter in parameters
            for flag in parameter.opts
            if parameter.expose_value
        }

    def convert_options(self, table: Mapping[str, Any], command: str) -> Values:
        values: Values = {}
        for key, value in table.items():
            if (parameter := self._parameters.get(_normalize_key(key))) is None:
                raise self._make_unknown_key_error(key, command)
            if (name := str(parameter.name)) in values:
                raise SettingError(f"{key} is given twice, under two names.")
            with add_error_context(key):
                if name == "strategies" and isinstance(value, list) and dict in map(type, value):
                    raise SettingError("write a table [strategies.LABEL] for each strategy.")
                is_labelled = name == "strategies" and isinstance(value, dict)
                values[name] = (
                    [self._convert_strategy(*item) for item in value.items()]
                    if is_labelled
                    else self._convert_value(parameter, value)
                )
        return values

    def _convert_strategy(self, label: str, table: Any) -> LabelledStrategy:
        table = {"strategy": label} | (table if isinstance(table, dict) else {"strategy": table})
        with add_error_context(label):
            strategy = _format_scalar(table.pop("strategy"))
            options = {key: table[key] for key in table if _normalize_key(key) in self._parameters}
            values = self.convert_options(options, "compare")
            params = {key: value for key, value in table.items() if key not in options}
            values["param"] = [
                *values.get("param", ()),
                *self._convert_value(self._parameters["param"], params),
            ]
        return LabelledStrategy(label, resolve_option_paths(strategy, self._directory), values)

    def _convert_value(self, parameter: click.Parameter, value: Any) -> Any:
        if isinstance(parameter, click.Option) and parameter.is_flag:
            if not isinstance(value, bool):
                raise SettingError(f"it takes true or false, not {value!r}.")
            return value
        if isinstance(value, bool) and getattr(parameter, "flag_value", None) == "auto":
            return "auto" if value else None
        is_repeatable, metavar = (
            parameter.multiple or parameter.nargs == -1,
            parameter.metavar or "",
        )
        separator = next((sign for sign in "=@" if sign in metavar), None)
        if is_repeatable and separator and isinstance(value, dict):
            texts = [f"{key}{separator}{text}" for key, text in _list_pairs(parameter, value)]
        else:
            items = value if is_repeatable and isinstance(value, list) else [value]
            texts = [_format_value(item) for item in items]
        if parameter.name in SETTING_OPTIONS:
            pairs = (text.partition("=") for text in texts)
            texts = [a + sign + resolve_option_paths(b, self._directory) for a, sign, b in pairs]
        elif not separator:
            texts = [resolve_option_paths(text, self._directory, metavar) for text in texts]
        return texts if is_repeatable else texts[0]

    def _make_unknown_key_error(self, key: str, command: str) -> SettingError:
        if SECRET_PATTERN.search(_normalize_key(key).lower()):
            return SettingError(
                f"Remove {key}: a broker's keys are read only from the environment, such as "
                "APCA_API_KEY_ID and APCA_API_SECRET_KEY."
            )
        if key == "strategies":
            return SettingError(f"strategies is for btfolio compare, not for {command}.")
        if _normalize_key(key) in _list_builtin_parameters() and "param" in self._parameters:
            return SettingError(
                f"Unknown option of {command} {key!r}. A strategy's parameters go in [param]."
            )
        keys = (name.replace("_", "-") for name in self._parameters)
        return make_unknown_name_error(f"option of {command}", key, keys)


def _list_pairs(parameter: click.Parameter, table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the key and text of each value in `table`. TOML reads a dotted key as a subtable."""
    is_setting = parameter.name in SETTING_OPTIONS
    for key, value in table.items():
        if isinstance(value, dict) and not (is_setting and _is_setting(key)):
            yield from ((f"{key}.{name}", text) for name, text in _list_pairs(parameter, value))
        elif isinstance(value, list) and not is_setting:
            yield from ((key, _format_scalar(item)) for item in value)
        else:
            yield key, _format_value(value)


def _is_setting(key: str) -> bool:
    """Return whether `key` is a setting such as weights, and not the name of a strategy."""
    return _normalize_key(key) in {*_list_builtin_parameters(), *get_options()}


def _list_builtin_parameters() -> set[str]:
    return {
        key for strategy in registered().values() for key in strategy.get_parameter_defaults()
    } | {name for name, option in get_options().items() if not option.flag}


def _format_value(value: Any) -> str:
    """Format `value` as one argument: a list as A,B,C and a table as A:0.6,B:0.4."""
    if not isinstance(value, list | dict):
        return _format_scalar(value)
    texts = [*_format_items(value)] if isinstance(value, dict) else [*map(_format_scalar, value)]
    for text in texts:
        if "," in text:
            raise SettingError(f"commas separate the items, so one cannot be {text!r}.")
    return ",".join(texts)


def _format_items(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):  # an unquoted name such as BRK.B
            yield from (f"{key}.{text}" for text in _format_items(value))
        else:
            yield f"{key}:{_format_scalar(value)}"


def _format_scalar(value: Any) -> str:
    if isinstance(value, list | dict):
        raise SettingError(f"expected text, a number or a date, not {value!r:.80}.")
    if isinstance(value, date):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _get_key(item: str) -> str:
    return _normalize_key(item.partition("=")[0].strip())


def _normalize_key(key: str) -> str:
    return key.replace("-", "_")
