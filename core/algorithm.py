"""The base class of the allocation algorithms: rules with typed parameters."""

from typing import Any, Self

from ..errors import RuleError, make_unknown_name_error
from .config import DEFAULT_CONFIG, RunConfig
from .parameters import ParameterSet, parse_names, require_integer
from .prices import FIELDS
from .rule import Requirements, Rule

WARM_UP = require_integer(at_least=0)


class Algorithm(Rule):
    """A rule that declares its parameters in a nested `Parameters` class, and reads them from `p`.

    Args:
        parameters: An instance of the class's `Parameters`; by default, their defaults.
        config: The run's options, such as `seed` and `max_weight`.
        label: The name in messages; by default, that of the class.
    """

    class Parameters(ParameterSet):
        pass

    p: Parameters

    hindsight = False
    """Whether it reads future prices, and so is only a benchmark."""
    needs_account = False
    """Whether `learn` reads the current weights from `bars.account`."""
    needs_costs = False
    """Whether `learn` reads the cost rates from `bars.account`."""
    needs_fields: tuple[str, ...] = ()
    """The fields among open, high, low and volume that the rule requires."""

    def __init__(
        self,
        parameters: Parameters | None = None,
        config: RunConfig = DEFAULT_CONFIG,
        label: str | None = None,
    ) -> None:
        self.p = self.Parameters() if parameters is None else parameters
        self.config, self._label = config, label or type(self).__name__
        self.check_parameters()

    def __init_subclass__(cls) -> None:
        # An inherited `resize` would leave the state that this class adds in the old shape.
        if "prepare" in vars(cls) and "resize" not in vars(cls):
            cls.resize = Rule.resize  # type: ignore[method-assign]

    def check_parameters(self) -> None:
        """Raise `SettingError` if parameters that are each valid conflict with one another."""

    def get_label(self) -> str:
        return self._label

    @property
    def warm_up(self) -> int:
        """The number of prices that an asset needs before it joins the rule's universe."""
        return 0

    @property
    def needs(self) -> Requirements:
        return read_requirements(self, self._label)

    def copy_for_restart(self) -> Self:
        return type(self)(self.p, self.config, self._label)


def read_requirements(declaration: Any, label: str) -> Requirements:
    """Validate and return the requirements that an algorithm or a strategy declares."""
    warm_up = 0 if callable(declaration.warm_up) else declaration.warm_up
    if not WARM_UP.is_valid(warm_up):
        raise RuleError(f"{label}: warm_up must be {WARM_UP.description}, not {warm_up!r}.")
    fields = tuple(parse_names(declaration.needs_fields))
    for field in fields:
        if field not in FIELDS:
            raise make_unknown_name_error(f"field in {label}.needs_fields", field, FIELDS)
    flags = declaration.needs_account, declaration.needs_costs, declaration.hindsight
    return Requirements(*flags, fields, (), int(warm_up))
