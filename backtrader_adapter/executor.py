"""The base class of the executors, which send one strategy's targets to one broker."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import backtrader as bt
import numpy as np

from ..compiled import Flags, Floats
from ..core.account import get_reference_order_value
from ..core.config import RunConfig
from ..core.financing import AccountTerms
from ..core.frictions import check_volumes
from ..core.ledger import Fills, Ledger, compute_mean_uninvested
from ..core.market_data import MUST_SELL
from ..core.prices import format_timestamp
from ..core.rule import Rule
from ..core.rule_runner import RuleRunner
from ..core.settlement import DEPLETED
from ..core.trade_limits import TradeLimits
from ..errors import SettingError, make_unknown_name_error
from .billing import restore_schemes
from .commission import NO_COMMISSION, build_costs
from .feed_reader import FeedReader

LIVE_DEVIATION = "a paper or live account can miss a step or fill at other prices"


class ExecutionContext(NamedTuple):
    """The inputs of an executor. A broker with its own executor class defines `open_executor`."""

    strategy: bt.Strategy
    label: str
    config: RunConfig
    rule: Rule
    reader: FeedReader
    limits: TradeLimits
    terms: AccountTerms
    runs_user_code: bool
    """User code that uses Backtrader's API runs on each bar."""
    decides_after_next: bool
    """User code takes part in the decisions, which therefore follow each `next`."""


class Executor:
    """Trades the targets of `rule_runner` at one broker, when `DecisionScheduler` calls it."""

    live = False
    """Orders are sent at the close of the deciding bar, and the next bar is unknown."""
    keeps_trades = False
    """The ledger books the trades, instead of mirroring a broker that does."""
    rule_runner: RuleRunner

    def __init__(self, context: ExecutionContext) -> None:
        self.strategy, self.label, self.config = context.strategy, context.label, context.config
        self.reader, self.limits, self.terms = context.reader, context.limits, context.terms
        self.runs_user_code = context.runs_user_code
        self.decides_after_next = self._has_user_decisions = context.decides_after_next
        self.market, self.broker = self.reader.market, self.strategy.broker
        if self.market.bond is not None:
            self.broker.comminfo.setdefault(
                self.reader.feeds[self.market.bond]._name, NO_COMMISSION
            )
        restore_schemes(self.broker, self.reader.feeds)  # a run that raised leaves its wrappers
        schemes = [self.broker.getcommissioninfo(feed) for feed in self.reader.feeds]
        self.costs = build_costs(schemes, float(self.config.impact or 0))
        if self.costs.impact and self.reader.preloaded:
            check_volumes(self.market)
        self.ledger = self.create_ledger(context.rule.buy_and_hold)
        self.rejected = 0
        """The number of orders that the broker rejected."""
        self.has_user_orders = False
        self.is_on_new_bar = False
        """Whether Cerebro's current step has completed a bar of the traded feeds."""
        self.requested_exclusions: Flags | None = None
        """The assets of the latest call of `leave_out`; None before the first."""
        self._applied_exclusions = np.zeros(self.market.asset_count, np.bool_)
        self._uninvested = array("d")
        self.asset_indices = {id(feed): asset for asset, feed in enumerate(self.reader.feeds)}
        """Asset indices by the `id` of the feed, since `==` on feeds compares their prices."""

    def create_ledger(self, buy_and_hold: bool) -> Ledger:
        account = self.market, self.costs, self.limits, float(self.broker.getcash())
        is_delayed = getattr(self.broker, "one_bar_late", False)
        ledger = Ledger(
            *account,
            terms=self.terms,
            buy_and_hold=buy_and_hold,
            is_delayed=is_delayed,
            keep_trades=self.keeps_trades,
        )
        ledger.has_extra_rates = bool(self.costs.custom_schemes)
        if self.live:
            ledger.deviation = LIVE_DEVIATION
        elif getattr(self.broker.p, "filler", None) is not None:
            ledger.deviation = "a volume filler can cut orders"
        return ledger

    def start(self, runner: RuleRunner) -> None:
        self.rule_runner = runner

    @property
    def decisions_read_feeds(self) -> bool:
        """Whether user code that uses Backtrader's API takes part in the decisions."""
        return self.runs_user_code and self._has_user_decisions

    def resolve_fill(self) -> None:
        """Set the ledger's fill mode from the options, the broker and the bars so far."""

    def can_precompute_account(self) -> bool:
        """Return whether a separate ledger can precompute the broker's account."""
        return False

    def rewind_ledger(self) -> None:
        """Discard what a rule has booked in the ledger while it decided ahead of the run."""

    def execute_bar(self, row: int) -> None:
        """Execute what is pending after the close of `row - 1`, before the broker sees `row`."""

    def close_bar(self, row: int) -> None:
        """Test the account after the broker has valued it at the close of `row`."""

    @property
    def may_close_account(self) -> bool:
        """Whether the account can go bankrupt or be depleted, which `close_bar` detects."""
        return False

    def read_account(self, row: int) -> None:
        """Synchronize the ledger with the broker's account at the close of `row`."""
        raise NotImplementedError

    def decide_live(self, row: int) -> None:
        """Run the rule on `row` for a live account, which sets the start of trading itself."""
        raise NotImplementedError

    def send_orders(self, row: int) -> None:
        """Send the orders for the target of `row`, after the strategy's `next`."""

    def allow_user_code(self) -> None:
        """Stop relying on the absence of user code, which has begun to use Backtrader's API."""
        self.runs_user_code = True

    def leave_out(self, assets: Sequence[Any]) -> None:
        """Exclude `assets`, which are feeds or names, from the current bar's target on."""
        if not (self.runs_user_code or self.decides_after_next):
            raise SettingError(f"Call self.leave_out in a method of {self.label}, such as next.")
        excluded_mask, names = np.zeros(self.market.asset_count, np.bool_), self.market.assets
        for label in assets:
            if isinstance(label, bt.AbstractDataBase):
                asset = self.asset_indices.get(id(label))
            elif label in names:
                asset = names.index(label)
            elif label in self.strategy.getdatanames():
                asset = None
            else:
                raise make_unknown_name_error("asset to leave out", str(label), names)
            if asset is not None:
                excluded_mask[asset] = True
        self.requested_exclusions = excluded_mask
        self.rule_runner.uses_fill_targets, self.rule_runner.targets.fill_targets = False, None

    def apply_exclusions(self, row: int) -> None:
        """Zero the excluded assets' targets at `row`, and rebalance if the exclusions changed."""
        if (excluded_mask := self.requested_exclusions) is None:
            return
        targets = self.rule_runner.targets
        targets.weights[row, excluded_mask] = 0.0
        if (excluded_mask != self._applied_exclusions).any() and targets.first_row is not None:
            targets.rebalance[row] = True
            self.ledger.force_rebalance(row, excluded_mask)
        self._applied_exclusions = excluded_mask

    def find_skippable_assets(self, assets: Iterable[int | None], row: int) -> list[int]:
        """Return those `assets` that may skip the rebalance after `row`: no sale is mandatory."""
        status, excluded_mask = self.market.status[row], self._applied_exclusions
        return [
            i for i in assets if i is not None and not (status[i] & MUST_SELL or excluded_mask[i])
        ]

    def get_sellable_size(
        self, feed: bt.AbstractDataBase, size: float, kwargs: dict[str, Any]
    ) -> float:
        """Return how many of `size` shares may be sent to a live broker as a sale."""
        return size

    def record_sale(self, order: bt.Order | None) -> bt.Order | None:
        return order

    def handle_order_update(self, order: bt.Order) -> None:
        """Handle the broker's notification about `order`."""

    def validate_history(self) -> None:
        """Validate the prices after the last bar, if they could not be validated before."""

    def check_flow_dates(self) -> None:
        """Raise `SettingError` for a dated cash flow that lies outside the run."""
        flows, first_row = self.terms.cash_flows, self.rule_runner.targets.first_row
        if flows is not None and first_row is not None and not self.live:
            has_ended = self.reader.preloaded or not self.ledger.is_closed
            flows.check_dates(self.market.times[: len(self.market)], first_row, has_ended)

    def describe_closing(self) -> list[str]:
        """Return a note if bankruptcy or depletion has stopped the run."""
        if not self.ledger.is_closed:
            return []
        cause = "depleted" if self.ledger.standing == DEPLETED else "bankrupt"
        date = format_timestamp(self.market.times[self.reader.row])
        return [f"The account was {cause} on {date}, so Cerebro stopped there."]

    def stop(self) -> None:
        """Finish the run."""

    def get_cash_entries(self) -> Floats:
        """Return the financing cost and the net deposit of each row so far, in two columns."""
        return np.zeros((self.reader.row + 1, 2))

    def get_fills(self) -> Fills:
        """Return the fills so far."""
        raise NotImplementedError

    @property
    def uninvested(self) -> float:
        """The mean fraction of the account that a rebalance could not invest."""
        return compute_mean_uninvested(np.array(self._uninvested))

    def read_shares(self) -> Floats:
        """Return the broker's position in each asset."""
        # Indexing a position creates it, and the broker would read that feed before it lists.
        positions = cast(bt.brokers.BackBroker, self.broker).positions
        return np.array(
            [positions[feed].size if feed in positions else 0.0 for feed in self.reader.feeds],
            float,
        )

    def sync_account(
        self, row: int, shares: Floats, cash: float, external_value: float = 0.0
    ) -> None:
        """Set the ledger to the account at the close of `row`, with the rates it cannot compute."""
        ledger, closes = self.ledger, self.market.last_closes[row]
        ledger.sync_account(row, shares, cash, external_value)
        if not (ledger.has_extra_rates and self.rule_runner.needs.costs):
            return
        ledger.extra_rates[:] = self.compute_slippage(closes) / np.where(closes > 0, closes, np.inf)
        capital = self.limits.allocation * (cash + external_value + float(shares @ closes))
        bond = -1 if self.market.bond is None else self.market.bond
        order = get_reference_order_value(capital, self.market.status[row], bond)
        ledger.frictions.set_rows(row, row)
        for asset, fee_schedule in enumerate(self.costs.fee_schedules):
            if fee_schedule.fee_parameters is None and (close := float(closes[asset])):
                orders = (
                    ledger.frictions.to_unadjusted(asset, s * order / close, close) for s in (1, -1)
                )
                fees = [fee_schedule.compute_fee(*order_terms) for order_terms in orders]
                ledger.extra_rates[:, asset] += np.divide(fees, order)

    def compute_slippage(self, prices: Floats) -> Floats:
        """Return the absolute slippage of an order at each of `prices`."""
        return np.zeros(len(prices))


def get_executor(strategy: bt.Strategy | None) -> Executor | None:
    """Return the executor of a started btfolio strategy, or None."""
    return getattr(strategy, "__dict__", {}).get("_strategy_executor")
