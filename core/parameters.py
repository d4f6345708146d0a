"""Declaration and validation of a rule's parameters and of a run's options."""

import inspect
import math
from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field
from datetime import date
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self, dataclass_transform

lazy import numpy as np

from ..errors import SettingError

LITERALS = {"true": True, "false": False, "none": None}


class Validator(NamedTuple):
    description: str
    is_valid: Callable[[Any], bool]


def number(
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> Validator:
    """Return a validator for a finite real number, other than a bool, within the given bounds.

    Args:
        above, below: Exclusive bounds.
        at_least, at_most: Inclusive bounds.
    """
    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    bounds_text = " and ".join(
        f"{relation} {bound:g}" for relation, bound in limits.items() if bound is not None
    )

    def is_valid(value: Any) -> bool:
        if not isinstance(value, Real) or isinstance(value, bool):
            return False
        amount = float(value)
        return (
            math.isfinite(amount)
            and (above is None or amount > above)
            and (at_least is None or amount >= at_least)
            and (below is None or amount < below)
            and (at_most is None or amount <= at_most)
        )

    return Validator(
        f"a number {bounds_text}".strip().replace("number at", "number of at"), is_valid
    )


def require_integer(*, at_least: int, at_most: int | None = None) -> Validator:
    bounds = number(at_least=at_least, at_most=at_most)
    bounds_text = f"of at least {at_least}" if at_most is None else f"from {at_least} to {at_most}"
    return Validator(
        f"a whole number {bounds_text}",
        lambda value: isinstance(value, Integral) and bounds.is_valid(value),
    )


def require_choice(*choices: str) -> Validator:
    listing = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return Validator(listing, lambda value: isinstance(value, str) and value in choices)


FLAG = Validator("true or false", lambda value: isinstance(value, bool | np.bool_))
DATE = Validator("a date", lambda value: isinstance(value, str | int | date | np.datetime64))
NAMES = Validator(
    "asset names",
    lambda value: isinstance(value, str | int | list | tuple) and len(parse_names(value)) > 0,
)


def parse_names(value: Any) -> list[str]:
    """Return the unique names in `value`, which is a list, comma-separated text or None."""
    if value is None:
        return []
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return list(dict.fromkeys(name for part in parts if (name := str(part).strip())))


def parse_value(text: str) -> Any:
    """Parse `text` as an int, a float, true, false or none; otherwise return it unchanged."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            pass
    return LITERALS.get(text.lower(), text)


def parse_fraction(amount: Any) -> float:
    """Parse a number, or text such as 0.6 or 60%. Return NaN if `amount` is neither."""
    text = str(amount).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with annotations as strings, since they may name type-only imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def parameter[T](default: T, validator: Validator | None = None, **metadata: object) -> T:
    """Declare a field of a `ParameterSet`. None is valid only where it is the `default`."""
    return field(default=default, metadata={"validator": validator, **metadata})


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True, eq=False)
class ParameterSet:
    """Base class of frozen dataclasses whose fields are validated on construction.

    A field's public name omits a trailing underscore, so that `lambda_` is given as `lambda`.
    """

    def __init_subclass__(cls) -> None:
        unannotated = vars(cls).keys() - get_annotations(cls, format=Format.FORWARDREF).keys()
        for name in sorted(unannotated):
            if name in cls.__dataclass_fields__ or isinstance(vars(cls)[name], Field):
                raise SettingError(f"{cls.__qualname__}.{name} needs a type annotation.")
        dataclass(frozen=True, kw_only=True, eq=False)(cls)

    def __post_init__(self) -> None:
        for name, declared in self.get_fields().items():
            validator = declared.metadata.get("validator")
            check_value(name, getattr(self, declared.name), declared.default, validator)

    @classmethod
    @cache
    def get_fields(cls) -> dict[str, Field[Any]]:
        """Return the fields by public name."""
        return {name.removesuffix("_"): item for name, item in cls.__dataclass_fields__.items()}

    @classmethod
    def get_defaults(cls) -> dict[str, Any]:
        return {name: declared.default for name, declared in cls.get_fields().items()}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Create an instance from those `settings` that name its fields."""
        declared = cls.get_fields()
        return cls(**{declared[key].name: settings[key] for key in settings if key in declared})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A strategy's `p` also has the run options and the parameters of a user's subclass."""


def check_value(name: str, value: object, default: object, validator: Validator | None) -> None:
    """Raise `SettingError` if `validator` rejects `value`, unless it and `default` are None."""
    if validator and not (value is None and default is None) and not validator.is_valid(value):
        raise SettingError(f"{name} must be {validator.description}, not {value!r}.")
