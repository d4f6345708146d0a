"""The records of an account file. A field's name is its stored key, except in `STORED_KEYS`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from ..compiled import Floats
from ..core.market_data import MarketData
from ..core.prices import format_timestamp
from ..core.targets import WeightBounds
from ..core.trade_limits import TradeLimits

PLANNED = "planned"
FINAL_STATUSES = frozenset(
    {"filled", "canceled", "expired", "rejected", "replaced", "dropped", "abandoned"}
)
STORED_KEYS = {
    "forces_rebalance": "owed",
    "pending_rebalance": "standing",
    "benchmark_history": "yardsticks",
    "initial_holdings": "opening",
}
"""The stored keys that differ from the names of their `State` fields."""


@dataclass
class Holding:
    shares: float = 0.0
    price: float = 0.0
    target: float = 0.0
    """The account weight that the latest rebalance targeted."""
    closes: dict[str, float] = field(default_factory=dict)
    """The latest closes by date, used to detect later adjustments of the history."""
    symbol: str | None = None
    """The asset's symbol at the venue."""
    quote_ratio: float = 1.0
    """The venue's price divided by the data's, while only one of them reflects a split."""
    withheld: float = 0.0
    """The shares due from a split that the venue has not credited."""


class StoredBenchmark(TypedDict):
    """The benchmark's history since the account was opened. Times are in seconds since 1970."""

    name: str
    times: list[int]
    values: list[float]
    stale_times: list[int]
    is_total_return: bool
    suspended_assets: list[str]
    risk_free_rate: float
    """The mean of the account's default risk-free rate over `times`."""


class StoredDecision(TypedDict):
    """The rule's latest rebalance, as far as it depends on a table of members or of weights."""

    date: str
    members: list[str]
    weights: dict[str, float]
    non_members: list[str]
    """The assets that were not members on the newest bar, so their sale was ordered."""


@dataclass
class State:
    settings: dict[str, Any]
    opened: str
    """The bar of the first decision."""
    newest: str
    first_bar: str
    bars: int
    """The bar count from `first_bar` to `newest`."""
    starting_cash: float
    cash: float
    stepped_on: str = ""
    """The date on which `newest` was first processed."""
    stage: str = "done"
    """The remaining stage of the rebalance decided on `newest`: "rebalance", "buy" or "done".

    At a venue, "complete" denotes the remainder of an earlier rebalance, or a forced sale.
    """
    forces_rebalance: bool = False
    """Whether the next bar rebalances regardless of the rule's schedule."""
    pending_rebalance: dict[str, list[float]] = field(default_factory=dict)
    """Each asset's weight and status in the pending rebalance."""
    cash_moved: bool = False
    """Whether a venue or a restatement changed the cash, so the pending rebalance is repeated."""
    withdrawal: float = 0.0
    """The amount to pay out at the next fill."""
    credited: float = 0.0
    """The owner's net deposit since `newest`, which `cash` includes and the next fill books."""
    idle_cash: float = 0.0
    """The cash that the latest rebalance could not invest."""
    dated_flows: float = 0.0
    """The sum of the dated amounts of `cash_flows` that have become due."""
    gross_weight: float = 1.0
    """The sum of the absolute weights of the latest rebalance that was traded."""
    closure: str | None = None
    """ "bankrupt" or "depleted", once the account is closed."""
    paused: bool = False
    """Whether all positions are to be sold and no purchases made."""
    nominal_year: float | None = None
    """The number of bars per year, if the dates are nominal."""
    benchmark_history: StoredBenchmark | None = None
    compared_from: str | None = None
    """The first bar traded by the current strategy, if that is not `opened`."""
    backtest: dict[str, Any] | None = None
    """The result of `ShortfallTracker.compare_with_backtest`."""
    sleeves: dict[str, float] | None = None
    """Each sleeve's weight, if the rule has sleeves."""
    deposits: float = 0.0
    initial_holdings: dict[str, float] | None = None
    """The holdings from which a local account was opened."""
    order_prefix: str = ""
    address: dict[str, Any] = field(default_factory=dict)
    """The venue's connection settings, without credentials."""
    command: dict[str, Any] = field(default_factory=dict)
    holdings: dict[str, Holding] = field(default_factory=dict)
    buy_and_hold: bool = False
    """Whether the weights of `pending_rebalance` drift with the prices."""
    last_decision: StoredDecision | None = None
    former_names: dict[str, str] = field(default_factory=dict)
    """The current name of each renamed asset, by its former names."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> State:
        """Build a state from the result of `to_dict`."""
        names = {key: name for name, key in STORED_KEYS.items()}
        fields = {names.get(key, key): value for key, value in stored.items()}
        holdings = {name: Holding(**holding) for name, holding in fields["holdings"].items()}
        return replace(cls(**fields), holdings=holdings)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable fields by stored key. The values are not copied."""
        holdings = {name: vars(holding) for name, holding in self.holdings.items()}
        stored = {STORED_KEYS.get(name, name): value for name, value in vars(self).items()}
        return stored | {"holdings": holdings}

    @property
    def equity(self) -> float:
        return self.cash + sum(holding.shares * holding.price for holding in self.holdings.values())

    @property
    def is_local(self) -> bool:
        return bool(self.settings["broker"] == "local")

    @property
    def uses_margin(self) -> bool:
        return bool(self.settings.get("allow_short") or self.settings.get("max_leverage", 1) > 1)

    @property
    def is_new(self) -> bool:
        """Whether the first step has yet to store the settings."""
        return not self.settings

    def get_holdings(self, assets: Sequence[str]) -> list[Holding]:
        """Return the holding of each of `assets`, creating any that are missing."""
        return [self.holdings.setdefault(name, Holding()) for name in assets]

    def get_shares(self, assets: Sequence[str]) -> Floats:
        return np.array([holding.shares for holding in self.get_holdings(assets)])

    def get_target_weights(self, assets: Sequence[str], limits: TradeLimits) -> Floats:
        """Return the stored targets of `assets` as a rule's weights, within `limits`."""
        weights: Floats = np.array([holding.target for holding in self.get_holdings(assets)])
        bounds = WeightBounds.from_limits(limits)
        weights = (weights if bounds.allow_short else np.maximum(weights, 0.0)) / limits.allocation
        excess = float(np.abs(weights).sum()) / bounds.max_gross
        return weights / excess if excess > 1 + 1e-9 else weights


class OrderDict(TypedDict):
    """The fields of an `Order`, without `request`."""

    date: str
    asset: str
    shares: float
    status: str
    filled: float
    price: float | None
    fee: float
    fill_date: str | None
    reason: str | None
    venue_id: str | None
    backtest_price: float | None


class Order(NamedTuple):
    """One asset's order in the rebalance decided on `date`. Sales have negative `shares`."""

    date: str
    asset: str
    shares: float
    status: str
    filled: float = 0.0
    price: float | None = None
    fee: float = 0.0
    fill_date: str | None = None
    request: str | None = None
    """The JSON of the ticket that is sent to a venue."""
    reason: str | None = None
    venue_id: str | None = None
    backtest_price: float | None = None
    """At a venue, the price at which a backtest would have filled it."""

    @property
    def is_open(self) -> bool:
        return self.status not in FINAL_STATUSES

    def to_dict(self) -> OrderDict:
        return cast(
            OrderDict, {key: getattr(self, key) for key in self._fields if key != "request"}
        )


class EquityRecord(NamedTuple):
    """The account's equity, cash and positions on one bar."""

    date: str
    equity: float
    cash: float
    deposits: float
    positions: str
    """JSON of each position's value at the close, which a rescaling of prices does not change."""
    flow: float = 0.0
    """The part of this bar's net deposit that was booked with its fill, and not at its close."""
    unit_change: float = 0.0
    """The relative change in the account's units that `flow` caused."""
    financing: float = 0.0

    @classmethod
    def from_shares(
        cls,
        market: MarketData,
        row: int,
        shares: Floats,
        *,
        equity: float,
        cash: float,
        deposits: float,
    ) -> EquityRecord:
        """Build the record of `row`, valuing `shares` at its closes."""
        values = zip(market.assets, (shares * market.last_closes[row]).tolist(), strict=True)
        positions = json.dumps({name: value for name, value in values if value})
        return cls(format_timestamp(market.times[row]), equity, cash, deposits, positions)

    def get_position_values(self) -> dict[str, float]:
        values: dict[str, float] = json.loads(self.positions)
        return values

    def get_shares(self, market: MarketData, row: int) -> Floats:
        """Return the shares of each asset of `market`, given this record's `row` in it."""
        positions, closes = self.get_position_values(), market.last_closes[row]
        values = np.array([positions.get(name, 0.0) for name in market.assets])
        shares: Floats = np.divide(values, closes, out=np.zeros_like(closes), where=closes > 0)
        return shares

    def with_deposit(self, amount: float) -> EquityRecord:
        """Return a copy with `amount` deposited at this close, or withdrawn if negative."""
        equity, cash, deposits = (field_value + amount for field_value in self[1:4])
        return self._replace(equity=equity, cash=cash, deposits=deposits)


class Event(NamedTuple):
    """An account change other than a trade, or a notification to the user."""

    date: str
    kind: str
    text: str
    asset: str | None = None
    amount: float | None = None


class Action(NamedTuple):
    """A "deposit", "withdrawal", "sell-all" or "resume" by a local account's owner."""

    date: str
    kind: str
    amount: float = 0.0


@dataclass
class Step:
    """The result of one step."""

    date: str
    new_bars: int = 0
    fills: list[Order] = field(default_factory=list)
    """Orders that ended during this step, whether filled or not."""
    orders: list[Order] = field(default_factory=list)
    """Orders that are open or not yet sent; in a dry run, those that would be sent."""
    notes: list[str] = field(default_factory=list)
    needs_attention: bool = False
    """Whether one of `notes` requires user action."""

    def add_alert(self, note: str) -> None:
        self.notes.append(note)
        self.needs_attention = True

    def merge_with(self, next_step: Step) -> Step:
        """Return one result that combines this step and `next_step`."""
        sums = {
            key: getattr(self, key) + getattr(next_step, key)
            for key in ("new_bars", "fills", "notes")
        }
        return replace(
            next_step, **sums, needs_attention=self.needs_attention or next_step.needs_attention
        )
