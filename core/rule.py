"""The interface between allocation rules and the engines."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Times
from .account import AccountAccess
from .bars import AssetChange, Bars, Market
from .market_data import MarketData
from .targets import Targets


class Requirements(NamedTuple):
    """The inputs that a rule requires in addition to the closes. It receives no others."""

    account: bool = False
    """The account's actual weights."""
    costs: bool = False
    """The account's current cost rates."""
    future: bool = False
    """Future returns, for a hindsight benchmark."""
    fields: tuple[str, ...] = ()
    """Any of `open`, `high`, `low` and `volume`. Data that lacks one is rejected."""
    optional_fields: tuple[str, ...] = ()
    """Fields to be read if the data has them."""
    warm_up: int = 0
    """The number of prices that an asset must have before it joins the rule's universe."""
    assets: tuple[str, ...] = ()
    """Trading starts only when each of these has had its first price, or its `warm_up`."""
    min_row: int = 0
    """The earliest row at which trading may start, whichever assets have prices before it."""
    starts_after: np.datetime64 | None = None
    """Trading starts only on a bar later than this time."""
    long_training: bool = False
    """Each run trains for seconds or more, so a summary does not rerun it for each cost rate."""

    def __or__(self, other: Requirements) -> Requirements:
        """Return the combined requirements, for a rule that contains both rules."""
        return Requirements(
            self.account or other.account,
            self.costs or other.costs,
            self.future or other.future,
            tuple(dict.fromkeys(self.fields + other.fields)),
            tuple(dict.fromkeys(self.optional_fields + other.optional_fields)),
            max(self.warm_up, other.warm_up),
            tuple(dict.fromkeys(self.assets + other.assets)),
            max(self.min_row, other.min_row),
            max(
                (t for t in (self.starts_after, other.starts_after) if t is not None), default=None
            ),
            self.long_training or other.long_training,
        )

    def find_earliest_row(self, times: Times) -> int:
        """Return the first row that `min_row` and `starts_after` allow. It may follow `times`."""
        if self.starts_after is None:
            return self.min_row
        return max(self.min_row, int(np.searchsorted(times, self.starts_after, side="right")))

    @property
    def ledger(self) -> bool:
        """Whether each decision requires the previous one to have been booked."""
        return self.account or self.costs


class Rule:
    """Chooses target weights.

    The engine calls `prepare`, then `get_initial_weights`, then `learn` on each block of bars.
    """

    replay: int | None = 250
    """The number of bars that a restarted rule replays after a change of universe; None for all."""
    buy_and_hold = False
    """Positions drift, and a decision only adds the assets that the account does not hold."""
    applies_schedule = False
    """The rule applies the rebalance schedule itself, and implements `get_fill_targets`."""
    may_defer_first_decision = False
    """It may hold on the first bars after its warm-up, so only running it shows when it starts."""

    @property
    def needs(self) -> Requirements:
        return Requirements()

    @property
    def innermost(self) -> Rule:
        """This rule without its wrappers."""
        return self

    @property
    def reads_table(self) -> bool:
        """Whether its decisions come from a dated table, whose rows may reach an account late."""
        return False

    def get_state(self) -> Any:
        """Return the object on which a user reads what the rule has learned."""
        return self

    def get_label(self) -> str:
        """Return the name of this rule for messages."""
        return type(self).__name__

    def get_fill_targets(self, stop: int) -> Targets | None:
        """Return the targets before row `stop` if they depend on fill prices; otherwise None."""
        return None

    def get_run_notes(self) -> list[str]:
        """Return notes on the decisions so far, to be reported with the result."""
        return []

    def get_run_counts(self) -> dict[str, int]:
        """Return counts of events in the decisions so far, by their keys in the summary."""
        return {}

    def bind_to_account(
        self, access: AccountAccess, observed: MarketData | None, allowed_mask: Flags | None
    ) -> Rule:
        """Return the rule that a new runner uses. A rule with a runner of its own creates it."""
        return self

    def find_ready_row(self, market: MarketData) -> int | None:
        """Return the first row of `market` at which the rule can decide, or None if there is none.

        It is for a warm-up that is not a number of bars, and is called before `prepare`.
        """
        return 0 if self.innermost is self else self.innermost.find_ready_row(market)

    def describe_warm_up(self) -> str:
        """Return a noun phrase for what `find_ready_row` waits for, or "" for nothing."""
        return "" if self.innermost is self else self.innermost.describe_warm_up()

    def copy_for_restart(self) -> Rule:
        """Return a rule with the same settings, on which `prepare` will be called."""
        return copy(self)

    def prepare(self, market: Market) -> None:
        """Initialise the state for the assets of `market`, before the first bar."""

    def get_initial_weights(self, market: Market) -> Floats | None:
        """Return the weights at the first close, before any return; None for no decision."""
        return np.full(market.size, 1 / market.size)

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        """Process `bars`, and write the target after each bar to that row of `weights`.

        A rule that requires the account must write the rows before a bar before it reads the
        account at that bar.

        Args:
            bars: The next block of bars.
            weights: The output, with shape (bars, assets).
            hold: An output mask by bar. Set a row if its target should not trigger a trade.
        """
        raise NotImplementedError

    def resize(self, change: AssetChange) -> bool:
        """Reindex the state for `change` and return True, or return False to be restarted."""
        return False
