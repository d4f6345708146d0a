"""Parameter validators for a rule's `Parameters` and a strategy's `accepts`."""

from ..core.parameters import (
    DATE,
    FLAG,
    NAMES,
    Validator,
    number,
    parameter,
    require_choice,
    require_integer,
)

__all__ = [
    "DATE",
    "FLAG",
    "NAMES",
    "Validator",
    "number",
    "parameter",
    "require_choice",
    "require_integer",
]
