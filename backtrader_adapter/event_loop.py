"""Replaces one run of Cerebro's vectorised loop with an equivalent that skips unread work."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from math import inf

import backtrader as bt

from .cursor import DateCachingLine
from .observers import SparseObservers
from .timeline import Timeline
from .user_classes import is_library_method

STRATEGY_METHODS = ("_once", "_oncepost", "_next_observers", "_getminperstatus")


def install_event_loop(cerebro: bt.Cerebro) -> None:
    """Make `cerebro` use `run_event_loop` for the run that is starting, if that is vectorised."""
    is_vectorised = cerebro._dopreload and cerebro._dorunonce and not cerebro.p.oldsync
    if is_vectorised and is_library_method(cerebro, "_runonce"):
        vars(cerebro)["_runonce"] = partial(run_event_loop, cerebro)


def run_event_loop(cerebro: bt.Cerebro, strategies: Sequence[bt.Strategy]) -> None:
    """Do what `Cerebro._runonce` does.

    A strategy may define `_run_without_loop(timeline)`, which returns whether it has completed the
    run, and `_release_cerebro()`, which is called if the run raises.
    """
    del vars(cerebro)["_runonce"]
    timeline = Timeline(cerebro.datas)
    has_known_strategies = all(
        is_library_method(strategy, *STRATEGY_METHODS)
        and list(map(id, strategy.datas)) == list(map(id, cerebro.datas))
        for strategy in strategies
    )
    try:
        if not (has_known_strategies and timeline.is_predictable):
            cerebro._runonce(strategies)
        elif not _call_if_defined(strategies[0], "_run_without_loop", timeline):
            _run_steps(cerebro, strategies, timeline)
    except BaseException:
        for strategy in strategies:
            _call_if_defined(strategy, "_release_cerebro")
        raise


def _run_steps(cerebro: bt.Cerebro, strategies: Sequence[bt.Strategy], timeline: Timeline) -> None:
    with ExitStack() as cleanup:
        for strategy in strategies:
            observers = SparseObservers(strategy)
            cleanup.callback(observers.stop)
            strategy._once()
            strategy.reset()
            observers.start(len(timeline.date_numbers))
        timeline.start()
        cleanup.callback(timeline.stop)
        for strategy in strategies:
            vars(strategy)["_getminperstatus"] = timeline.make_status_getter(strategy)
            cleanup.callback(vars(strategy).pop, "_getminperstatus")
            if type(clock := strategy.lines.datetime) is bt.LineBuffer:
                clock.__class__ = DateCachingLine
                cleanup.callback(setattr, clock, "__class__", bt.LineBuffer)
        while (date_number := timeline.advance_feeds()) < inf:
            cerebro._check_timers(strategies, date_number, cheat=True)
            for strategy in strategies if cerebro.p.cheat_on_open else ():
                strategy._oncepost_open()
                if cerebro._event_stop:
                    return
            cerebro._brokernotify()
            if cerebro._event_stop:
                return
            cerebro._check_timers(strategies, date_number, cheat=False)
            for strategy in strategies:
                strategy._oncepost(date_number)
                if cerebro._event_stop:
                    return
                cerebro._next_writers(strategies)


def _call_if_defined(strategy: bt.Strategy, method: str, *arguments: object) -> object:
    function = getattr(type(strategy), method, None)
    return function and function(strategy, *arguments)
