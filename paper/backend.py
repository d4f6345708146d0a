"""The interface between a paper step and the place where its orders are filled."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..core.market_data import MarketData
from .account import AccountStore
from .clock import NEW_YORK
from .inputs import StepInputs, StepOptions
from .records import EquityRecord, State, Step
from .replay import Replay
from .revisions import Revisions
from .settings import Settings


@dataclass
class Session(ABC):
    """A backend's part of one step on the open `account`. It updates `state` and `step`."""

    inputs: StepInputs
    options: StepOptions
    replay: Replay
    account: AccountStore
    state: State
    step: Step

    @property
    def market(self) -> MarketData:
        """The bars on which the rule decides, which may end with a provisional one."""
        return self.replay.market

    @property
    def newest_row(self) -> int:
        return len(self.market) - 1

    @abstractmethod
    def get_settings(self) -> Settings:
        """Return the backend's settings, which the account stores and checks for changes."""

    @abstractmethod
    def check_calendar(self) -> None:
        """Raise `AccountError` if the newest bar is stale or unfinished."""

    @abstractmethod
    def settle_and_order(self, last_processed_row: int, revisions: Revisions) -> None:
        """Settle the orders of `last_processed_row`, and order for the newest row if it is new."""


class Backend(ABC):
    """The configuration of a local account or of an account at a venue."""

    calendar: str | None = NEW_YORK
    """The exchange whose holidays apply; None to infer it from the dates."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The name that the account stores as its "broker" setting."""

    @abstractmethod
    def resolve_trading(self, inputs: StepInputs, account: AccountStore) -> tuple[MarketData, str]:
        """Validate `inputs`, and return the bars on which the rule decides and the fill mode."""

    @abstractmethod
    def fund_account(self, state: State, market: MarketData) -> None:
        """Set the starting cash and positions of the new account `state`."""

    @abstractmethod
    def open_session(
        self,
        inputs: StepInputs,
        options: StepOptions,
        replay: Replay,
        account: AccountStore,
        state: State,
        step: Step,
    ) -> AbstractContextManager[Session]:
        """Return a context manager that holds any connection for the duration of the step."""

    def preview_records(
        self, inputs: StepInputs, replay: Replay, account: AccountStore
    ) -> list[EquityRecord]:
        """Return the equity records that are known before the step, without running the rule."""
        return account.read_equity_records()
