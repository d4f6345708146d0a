"""The Backtrader strategy that trades a rule's target weights."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, cast

import backtrader as bt
import pandas as pd

from ..compiled import Times
from ..core.algorithm import Algorithm
from ..core.config import RunConfig
from ..core.financing import AccountTerms, reject_terms
from ..core.market_data import MarketData
from ..core.rule import Rule
from ..core.rule_runner import RuleRunner
from ..core.sizing import describe_uninvested
from ..core.trade_limits import TradeLimits
from ..errors import SettingError
from ..formats import format_count
from .event_loop import install_event_loop
from .executor import ExecutionContext, Executor, get_executor
from .feed_reader import FeedReader, get_bond_rate, get_feeds_by_name
from .hooks import StepHook, remove_hooks
from .live_executor import LiveExecutor
from .order_executor import OrderExecutor
from .pickling import make_cerebro_picklable, make_observers_picklable
from .precomputed_run import run_precomputed
from .scheduler import DecisionScheduler
from .settings_guard import SettingsGuard
from .staggered_reader import create_reader
from .standalone import StandaloneStrategy
from .timeline import Timeline
from .user_classes import RULE_METHODS, find_overridden_methods
from .user_orders import MARKET_ORDER_TYPES, reject_short_sale

type Asset = str | bt.AbstractDataBase

ALLOCATION_TOLERANCE = 1e-9
READER_PARAMETERS = {"assets", "observe", "members", "cash_rate", "delisting_return"}
"""The feeds are read with these before `start`, so it cannot change them."""

make_cerebro_picklable()


class RunNote(UserWarning):
    """A warning about a run in Cerebro, equivalent to a note in a summary."""


class UninvestedCash(RunNote):
    """A warning that part of the account stayed in cash although the targets invested it."""


class _ReplaceableProperty:
    """A read-only property that an instance attribute of the same name can shadow."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, strategy: Any, owner: type) -> Any:
        return self if strategy is None else self._getter(strategy)


class HostedStrategy(StandaloneStrategy):
    """Trades a rule's target weights on Cerebro's feeds and broker.

    It overrides none of Backtrader's callbacks, so a subclass may define `next`, `notify_order` and
    the others without calling `super()`. `PortfolioStrategy` implements the abstract methods.
    """

    _strategy_executor: Executor
    _scheduler: DecisionScheduler
    _algorithm: Algorithm | None = None
    _excluded_assets: tuple[Asset, ...] | None = None
    _acts_after_next = _has_called_next = False

    def apply_settings(self, config: RunConfig | None = None) -> RunConfig:
        """Validate the settings, and return the run options among them."""
        raise NotImplementedError

    @classmethod
    def get_label(cls) -> str:
        raise NotImplementedError

    def build_rule(self) -> Rule:
        raise NotImplementedError

    def adapt_to_market(self, rule: Rule, market: MarketData) -> Rule:
        raise NotImplementedError

    def build_terms(self, market: MarketData) -> AccountTerms:
        raise NotImplementedError

    def choose_assets(
        self, available: list[str], bond: str | None = None
    ) -> tuple[list[str], list[str]]:
        raise NotImplementedError

    def resolve_trade_from(
        self, times: Times | None, dataset_start: pd.Timestamp | None
    ) -> pd.Timestamp | None:
        raise NotImplementedError

    def leave_out(self, assets: Asset | Iterable[Asset]) -> None:
        """Exclude `assets` until the next call, and hold their weight in cash.

        A change is traded at the next fill, regardless of the schedule and the band.

        Args:
            assets: Feeds or names. `self.datas` moves to cash, and `[]` includes every asset again.
        """
        self._record_cerebro_use("leave_out")
        labels = (assets,) if isinstance(assets, str | bt.AbstractDataBase) else tuple(assets)
        self._excluded_assets = labels
        if (executor := get_executor(self)) is not None:
            executor.leave_out(labels)

    @_ReplaceableProperty
    def rule(self) -> Any:
        """The object with the learned state. A built-in rule reads all preloaded data first."""
        if (executor := get_executor(self)) is None:
            return self._algorithm or self
        return executor.rule_runner.rule.innermost.get_state()

    def decisions(self) -> pd.DataFrame:
        """Return the rule's target weights, from the first decision up to the current bar."""
        self._record_cerebro_use("decisions")
        executor = self._strategy_executor
        targets, market = executor.rule_runner.targets, executor.market
        stop = min(executor.reader.row + 1, len(targets))
        rows = slice(stop if targets.first_row is None else targets.first_row, stop)
        return pd.DataFrame(targets.weights[rows], market.times[rows], market.assets, copy=True)

    def get_asset_name(self, label: Any) -> Any:
        """Return the asset name if `label` is a traded feed, and otherwise `label` itself."""
        asset = self._strategy_executor.asset_indices.get(id(label))
        return label if asset is None else self._strategy_executor.market.assets[asset]

    def are_indicators_ready(self) -> bool:
        """Return whether the subclass's indicators, if any, have passed their minimum period.

        Once `prenext` has called `next`, one feed with the longest period is enough.
        """
        periods = self._minimum_periods
        if periods and self._has_called_next:
            longest = max(period for _, period in periods)
            return any(len(feed) >= period == longest for feed, period in periods)
        return all(len(feed) >= period for feed, period in periods)

    def sell(self, data: Any = None, size: float | None = None, *args: Any, **kwargs: Any) -> Any:
        if (executor := get_executor(self)) is None or kwargs.get("_checksubmit") is False:
            return super().sell(data, size, *args, **kwargs)
        feed = self.getdatabyname(data) if isinstance(data, str) else data
        feed = self.datas[0] if feed is None else feed
        size = self.getsizing(feed, False) if size is None else size
        if not executor.live:
            order_type = args[2] if len(args) > 2 else kwargs.get("exectype")
            is_long_only = id(feed) in executor.asset_indices and not executor.limits.allow_short
            if is_long_only and order_type in (None, *MARKET_ORDER_TYPES):
                reject_short_sale(cast(bt.brokers.BackBroker, self.broker), feed, abs(size))
            return super().sell(feed, size, *args, **kwargs)
        size = executor.get_sellable_size(feed, size, kwargs)
        return executor.record_sale(super().sell(feed, size, *args, **kwargs))

    def _start(self) -> None:
        cls = type(self)
        config, rule = cls.apply_settings(self), cls.build_rule(self)
        reader = self._open_reader(config, rule)
        self._start_executor(config, rule, reader)
        super()._start()
        # The user's `start` has now run, and may have set a commission or a parameter.
        if changes := self._settings_guard.find_changes():
            self._settings_guard.reject_changes(set(changes) & READER_PARAMETERS)
            self._start_executor(cls.apply_settings(self), cls.build_rule(self), reader)
        self._add_hooks()
        self._scheduler.start()
        install_event_loop(self.env)
        if not self._monitored_attributes:  # analyzers read it on each bar
            vars(self).setdefault("datetime", self.lines.datetime)

    def _run_without_loop(self, timeline: Timeline) -> bool:
        return run_precomputed(self, timeline)

    def _start_executor(self, config: RunConfig, rule: Rule, reader: FeedReader) -> None:
        cls, market = type(self), reader.market
        rule = cls.adapt_to_market(self, rule, market)
        limits = TradeLimits.from_params(config, market.asset_count, market.bond)
        runs_user_code = bool(cls.get_cerebro_requirement(self))
        self._minimum_periods = self._get_minimum_periods()
        may_start_in_prenext = bool(
            self._minimum_periods and find_overridden_methods(cls, "prenext")
        )
        decision_methods = (*RULE_METHODS, "as_rule") if runs_user_code else ("decide",)
        decides_after_next = may_start_in_prenext or find_overridden_methods(cls, *decision_methods)
        context = ExecutionContext(
            self,
            cls.get_label(),
            config,
            rule,
            reader,
            limits,
            cls.build_terms(self, market),
            runs_user_code,
            bool(decides_after_next),
        )
        self._strategy_executor = executor = self._open_executor(context)
        is_full_history = reader.preloaded and not executor.live
        if rule.needs.future and not is_full_history:
            raise SettingError(
                f"{rule.get_label()} is a hindsight benchmark: it needs all of its data preloaded, "
                "and cannot trade live."
            )
        default_start = getattr(reader.feeds[0], "trade_from", None)
        times = market.times if is_full_history else None
        trade_from = cls.resolve_trade_from(self, times, default_start)
        runner = RuleRunner(rule, executor.ledger, reader.observed, config.rebalance, trade_from)
        if self._minimum_periods:
            is_known = reader.preloaded and not may_start_in_prenext
            runner.earliest_row = (
                reader.find_first_ready_row(self._minimum_periods) if is_known else None
            )
        if may_start_in_prenext:
            self._watch_first_next()
        executor.start(runner)
        self._scheduler = scheduler = DecisionScheduler(executor)
        if self._excluded_assets is not None:
            executor.leave_out(self._excluded_assets)
        self._acts_after_next = scheduler.acts_after_next
        self._settings_guard = SettingsGuard(self, reader.feeds, executor.label)

    def _stop_monitoring(self) -> None:
        super()._stop_monitoring()
        if self._observed_requirement and (executor := get_executor(self)) is not None:
            executor.allow_user_code()

    def _watch_first_next(self) -> None:
        """Set `_has_called_next` at the first call of `next`, which `prenext` may make."""
        cls: Any = type(self)
        self._has_called_next = cls.prenext is cls.next

        def call_next() -> None:
            del self.__dict__["next"]
            self._has_called_next = True
            cls.next(self)

        self.__dict__["next"] = call_next

    def _update_earliest_row(self) -> None:
        executor = self._strategy_executor
        if executor.rule_runner.earliest_row is None and HostedStrategy.are_indicators_ready(self):
            executor.rule_runner.earliest_row = executor.reader.row

    def _get_minimum_periods(self) -> list[tuple[bt.AbstractDataBase, int]]:
        if not (find_overridden_methods(type(self), "__init__") and self.getindicators()):
            return []
        self._periodset()
        return list(zip(self.datas, self._minperiods, strict=True))

    def _release_cerebro(self) -> None:
        """Undo the changes to Cerebro, the broker and the observers, also after an error."""
        remove_hooks(self.env, lambda owner: owner is self)
        self.__dict__.pop("next", None)
        self._strategy_executor.stop()
        StandaloneStrategy._stop_monitoring(self)

    def _stop(self) -> None:
        executor = self._strategy_executor
        try:
            executor.validate_history()
            self._scheduler.stop()
            executor.check_flow_dates()
        finally:
            self._release_cerebro()
        label = executor.label
        if executor.rejected and not executor.live:
            orders = format_count(executor.rejected, "order")
            warnings.warn(f"{label}: The broker refused {orders}.", RunNote, stacklevel=2)
        if note := describe_uninvested(executor.uninvested):
            warnings.warn(f"{label}: {note}", UninvestedCash, stacklevel=2)
        if not executor.live:
            notes = executor.market.get_notes(executor.rule_runner.targets.first_row or 0)
            for note in (
                notes + executor.describe_closing() + executor.rule_runner.rule.get_run_notes()
            ):
                warnings.warn(f"{label}: {note}", RunNote, stacklevel=2)
        super()._stop()
        if self.env._dooptimize and not self.env.p.optreturn:
            make_observers_picklable(self.env)

    def _addnotification(self, order: bt.Order, quicknotify: bool = False) -> None:
        super()._addnotification(order, quicknotify)
        self._strategy_executor.handle_order_update(order)

    def _next_analyzers(self, minperstatus: int, once: bool = False) -> None:
        # Backtrader calls this straight after `next`, in every mode.
        if self._acts_after_next and self._strategy_executor.is_on_new_bar:
            self._update_earliest_row()
            self._scheduler.run_after_next()
        bt.Strategy._next_analyzers(self, minperstatus, once)

    def qbuffer(self, savemem: int = 0, replaying: bool = False) -> None:
        super().qbuffer(savemem, replaying)
        if savemem > 0 and len(self.datas) > 1:
            # Cerebro reads ahead and steps back when dates differ, which a trimmed feed cannot do.
            for line in (
                line for feed in self._strategy_executor.reader.all_feeds for line in feed.lines
            ):
                line.mode = line.UnBounded
                line.reset()

    def _getminperstatus(self) -> int:
        # Backtrader queries each feed's length on every bar, but a negative status is final.
        return self._minperstatus if self._minperstatus < 0 else super()._getminperstatus()

    def _open_reader(self, config: RunConfig, rule: Rule) -> FeedReader:
        cerebro = self.env
        if cerebro.p.oldsync:
            raise SettingError("btfolio strategies need Cerebro's default oldsync=False.")
        feeds = get_feeds_by_name(cerebro, clones=config.assets is not None)
        bond = next((name for name, feed in feeds.items() if get_bond_rate(feed) is not None), None)
        traded, observed = type(self).choose_assets(self, list(feeds), bond)
        cash_rate = config.cash_rate
        other_executors = list(filter(None, map(get_executor, cerebro.runningstrats)))
        for executor in other_executors:
            if cash_rate and executor.market.cash_rate:
                raise SettingError(
                    "Two strategies in one account have a cash_rate. Give it to only one."
                )
            if shared_assets := set(traded) & set(executor.market.assets):
                raise SettingError(
                    f"Two strategies would trade {min(shared_assets)} in one account. Give each "
                    "its own assets= and allocation=, or run them apart."
                )
        allocation = config.allocation + sum(
            executor.limits.allocation for executor in other_executors
        )
        if other_executors and allocation > 1 + ALLOCATION_TOLERANCE:
            raise SettingError(
                f"The allocations of the strategies in this account sum to {allocation:g}. Give "
                "each an allocation=, so that they sum to at most 1."
            )
        return create_reader(
            cerebro,
            {name: feeds[name] for name in traded},
            {name: feeds[name] for name in observed},
            fields=rule.needs.fields + rule.needs.optional_fields,
            members=config.members,
            cash_rate=cash_rate,
            delisting_return=config.delisting_return,
        )

    def _open_executor(self, context: ExecutionContext) -> Executor:
        broker = self.broker
        is_simulated = isinstance(broker, bt.brokers.BackBroker)
        has_live_feeds = any(feed.islive() for feed in context.reader.feeds)
        if len(self.env.runningstrats) > 1:
            reject_terms(context.terms, context.limits, "an account with several strategies")
        if hasattr(broker, "open_executor") and not (is_simulated and has_live_feeds):
            executor: Executor = broker.open_executor(context)
            return executor
        if has_live_feeds:
            reject_terms(context.terms, context.limits, "live feeds")
            return LiveExecutor(context)
        if is_simulated:
            return OrderExecutor(context)
        raise SettingError(
            f"{type(broker).__name__} is not Backtrader's simulating broker, and no feed is live. "
            "btfolio sends no real orders on historical bars: use a live feed, or a BackBroker."
        )

    def _add_hooks(self) -> None:
        # Remove the hooks of an earlier run that raised.
        current_ids = {*map(id, self.env.runningstrats), *map(id, self.env.datas)}
        remove_hooks(self.env, lambda owner: id(owner) not in current_ids)
        self.env._pretimers.append(StepHook(self, self._run_before_broker, before_broker=True))
        self._acts_after_broker = self._scheduler.acts_after_broker
        self._has_other_strategies = len(self.env.runningstrats) > 1
        may_close_account = self._strategy_executor.may_close_account
        if self._acts_after_broker or self._has_other_strategies or may_close_account:
            self.env._pretimers.insert(
                0, StepHook(self, self._run_after_broker, before_broker=False)
            )

    def _run_before_broker(self, date_number: float) -> None:
        executor = self._strategy_executor
        reader = executor.reader
        executor.is_on_new_bar = reader.advance_to(date_number)
        if executor.is_on_new_bar:
            if executor.rule_runner.earliest_row is None:
                self._update_earliest_row()
            if executor.runs_user_code:
                self._settings_guard.reject_changes(self._settings_guard.find_changes())
            self._scheduler.run_before_broker()
            if executor.market.delisting_return:
                reader.mark_delisted_feeds()
        if reader.nan_feed_indices and isinstance(self.broker, bt.brokers.BackBroker):
            reader.patch_missing_closes(self.broker.positions)

    def _run_after_broker(self, date_number: float) -> None:
        executor = self._strategy_executor
        if self._has_other_strategies:
            executor.reader.restore_missing_closes()
        if executor.is_on_new_bar:
            executor.close_bar(executor.reader.row)
            if self._acts_after_broker:
                self._scheduler.run_after_broker()
