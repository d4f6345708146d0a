"""The Backtrader brokers of paper accounts. One run of Cerebro is one step."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, NoReturn, TypedDict, Unpack

import backtrader as bt
import pandas as pd

from ..backtrader_adapter.executor import ExecutionContext
from ..brokers.commissions import AlpacaCommission, InteractiveBrokersFixed
from ..errors import SettingError
from ..feeds.holdings import Holdings, load_holdings
from .account import AccountPath, read_stored_state
from .account_operations import VENUE_CASH_HINT, move_cash
from .backend import Backend
from .executor import PaperExecutor, ReportedAccount
from .inputs import StepOptions
from .local import LocalBackend
from .records import State, Step
from .venues.alpaca.venue import AlpacaVenue
from .venues.backend import VenueBackend
from .venues.ibkr.gateway import HOST, PORT
from .venues.ibkr.venue import IBVenue
from .venues.venue import WAIT_SECONDS, Venue

type HoldingsSource = str | PathLike[str] | Mapping[str, float] | pd.Series[float] | Holdings


class BrokerParams(TypedDict, total=False):
    """The keywords of every paper broker. Backtrader's metaclass moves them to `params`."""

    dry_run: bool
    accept_changes: bool
    allow_missing: bool
    adjusted: bool
    benchmark: object
    commission: bt.CommInfoBase


class LocalParams(BrokerParams, total=False):
    cash: float | None
    coc: bool
    holdings: HoldingsSource | None
    calendar: str | None


class VenueParams(BrokerParams, total=False):
    symbols: Mapping[str, str] | None
    bond_fund: str | None
    wait: float


class IBParams(VenueParams, total=False):
    host: str
    port: int
    ib_account: str | None


class PaperBroker(bt.BrokerBase):
    """Base class of paper brokers. During replay it reports each bar's recorded cash and value.

    Args:
        account: The account file.
        dry_run: Compute the orders without saving or sending anything.
        accept_changes: Continue despite changed settings, history or positions.
        allow_missing: Treat an asset with no new price as closed.
        adjusted: Accept a new price move that looks like a split as real.
        benchmark: As in `backtest`.
    """

    params = vars(StepOptions())

    def __init__(self, account: AccountPath) -> None:
        self.account = account
        super().__init__()

    def create_backend(self) -> Backend:
        """Return the backend that this broker's parameters describe."""
        raise NotImplementedError

    def get_step_options(self) -> StepOptions:
        return StepOptions(*(getattr(self.p, option.name) for option in fields(StepOptions)))

    def init(self) -> None:
        super().init()
        self._reported = ReportedAccount()
        self._executor: PaperExecutor | None = None

    @property
    def step(self) -> Step | None:
        """The result of the last run."""
        return self._reported.outcome.step if self._reported.outcome else None

    @property
    def state(self) -> State | None:
        return self._reported.outcome.state if self._reported.outcome else None

    @property
    def positions(self) -> defaultdict[bt.AbstractDataBase, bt.Position]:
        return self._reported.positions

    @property
    def startingcash(self) -> float:
        return self._reported.starting_cash

    def open_executor(self, context: ExecutionContext) -> PaperExecutor:
        if not context.reader.preloaded:
            raise SettingError(
                f"{type(self).__name__} takes one step each run, on finished bars. Give it "
                "preloaded feeds: no live ones, no resampling, and Cerebro's default preload=True."
            )
        if self._executor is not None and self._executor.strategy is not context.strategy:
            raise SettingError("A paper account runs one strategy. Give each its own account.")
        self._executor = PaperExecutor(
            context, self.account, self.create_backend(), self.get_step_options(), self._reported
        )
        return self._executor

    def getcash(self) -> float:
        return self._reported.cash

    def getvalue(self, datas: list[bt.AbstractDataBase] | None = None) -> float:
        if not datas:
            return self._reported.equity
        return sum(self.positions[feed].size * self.positions[feed].price for feed in datas)

    get_cash, get_value = getcash, getvalue

    def getposition(self, data: bt.AbstractDataBase) -> bt.Position:
        return self.positions[data]

    def get_notification(self) -> None:
        if self._executor is None:
            raise SettingError(f"{type(self).__name__} needs one of btfolio's strategies.")

    def submit(self, *args: object, **kwargs: object) -> NoReturn:
        raise SettingError(
            f"{type(self).__name__} replays the history on every run, so a strategy's own orders "
            "would be sent again each time. Return weights, or call leave_out."
        )

    buy = sell = cancel = submit


class LocalBroker(PaperBroker):
    """`LocalBroker("account.db")` fills at the next open or, without opens, at the next close.

    Args:
        cash: The initial cash of a new account; 100,000 by default.
        coc: Fill at the close of the decision bar.
        holdings: A file or dict of initial shares and cash, instead of `cash`.
        calendar: The exchange, such as XLON, whose close ends a bar.
    """

    params = dict(cash=None, coc=False, holdings=None, calendar=None)
    _owner_cash = _strategy_cash = 0.0

    if TYPE_CHECKING:

        def __init__(self, account: AccountPath, **params: Unpack[LocalParams]) -> None: ...

    def create_backend(self) -> LocalBackend:
        holdings = None if self.p.holdings is None else load_holdings(self.p.holdings, self.p.cash)
        return LocalBackend(
            None if holdings else self.p.cash, holdings, self.p.coc, self.p.calendar
        )

    def set_cash(self, cash: float) -> None:
        self.p.cash = cash

    def set_coc(self, coc: bool) -> None:
        self.p.coc = coc

    setcash = set_cash

    def add_cash(self, cash: float) -> None:
        """Deposit `cash` after the step, or withdraw it if negative.

        A call on a replayed bar is ignored, because an earlier step has already applied it.
        """
        if self._executor is None:
            self._owner_cash += cash
        elif self._executor.is_on_unprocessed_bar:
            self._strategy_cash += cash

    def stop(self) -> None:
        # After a rewind the strategy calls `add_cash` again, so its amount is not an action.
        amounts = {True: self._owner_cash, False: self._strategy_cash}
        self._owner_cash = self._strategy_cash = 0.0
        for is_by_owner, amount in amounts.items():
            if amount and self.step is not None and not self.p.dry_run:
                self.step.notes.append(move_cash(self.account, amount, is_by_owner))
                if state := read_stored_state(self.account):
                    self._reported.cash, self._reported.equity = state.cash, state.equity


class VenueBroker(PaperBroker):
    """An account at a venue, whose positions and cash are authoritative.

    Args:
        symbols: A mapping from feed names to the broker's symbols.
        bond_fund: The fund to buy instead of the synthetic bond.
        wait: The timeout in seconds for a step's sales to fill, and again for its purchases.
    """

    params = dict(symbols=None, bond_fund=None, wait=WAIT_SECONDS)
    venue_class: ClassVar[type[Venue]]

    if TYPE_CHECKING:

        def __init__(self, account: AccountPath, **params: Unpack[VenueParams]) -> None: ...

    def create_backend(self) -> VenueBackend:
        params = self.p
        address = {key: getattr(params, key) for key in self.venue_class.address_keys}
        return VenueBackend(
            self.venue_class, address, params.symbols or {}, params.bond_fund, params.wait
        )

    def add_cash(self, cash: float) -> NoReturn:
        raise SettingError(
            f"add_cash cannot change an account at {self.venue_class.name}. {VENUE_CASH_HINT}"
        )


class AlpacaPaperBroker(VenueBroker):
    """`AlpacaPaperBroker("account.db")`, with the keys in the environment."""

    params = dict(commission=AlpacaCommission())
    venue_class = AlpacaVenue


class IBPaperBroker(VenueBroker):
    """`IBPaperBroker("account.db", port=4002)`, with TWS or IB Gateway logged in on paper.

    Args:
        host, port: The address of TWS or IB Gateway.
        ib_account: The account ID, if the login has several accounts.
    """

    params = dict(commission=InteractiveBrokersFixed(), host=HOST, port=PORT, ib_account=None)
    venue_class = IBVenue

    if TYPE_CHECKING:

        def __init__(self, account: AccountPath, **params: Unpack[IBParams]) -> None: ...


BROKERS: dict[str, type[PaperBroker]] = {
    "local": LocalBroker,
    AlpacaVenue.kind: AlpacaPaperBroker,
    IBVenue.kind: IBPaperBroker,
}
"""The broker classes, by the name that an account stores."""
