"""Exceptions whose messages state how to correct the input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BtfolioError(ValueError):
    """An error caused by user input. The command line prints it without a traceback."""


class DataError(BtfolioError):
    """Prices that cannot be read or used."""


class SettingError(BtfolioError):
    """A parameter, option or Backtrader set-up that cannot be used."""


class RuleError(BtfolioError):
    """An allocation rule returned weights that cannot be traded."""


class CerebroRequiredError(RuleError):
    """A strategy that runs as a pure rule has used feeds, indicators or the broker."""

    reason = "uses Backtrader"
    """What the strategy did, as a predicate such as "uses self.broker"."""


@contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Prefix the message of any `BtfolioError` raised in the block with `context`."""
    try:
        yield
    except BtfolioError as error:
        raise type(error)(f"{context}: {error}") from error.__cause__


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> SettingError:
    """Return the error for a `name` that is not in `valid_names`, suggesting the closest match."""
    choices = list(valid_names)
    matches = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    listing = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
    return SettingError(f"Unknown {kind} {name!r}.{hint} Choose from: {listing}.")
