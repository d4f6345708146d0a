"""Callbacks that run on every Cerebro step, at a fraction of a timer's cost."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import backtrader as bt


class StepHook:
    """Entry in Cerebro's timer list. `callback` takes the step's date number and must return None.

    With `before_broker` it runs after the feeds advance and before the broker processes the new
    bars; otherwise after the broker and before the strategies.
    """

    def __init__(self, owner: Any, callback: Callable[[float], None], before_broker: bool) -> None:
        self.owner, self.check = owner, callback
        self.params = SimpleNamespace(cheat=before_broker)

    def start(self, feed: bt.AbstractDataBase) -> None:
        # Cerebro uses a timer's list index as its id; renumber the timers without the hooks.
        timers = (timer for timer in feed._env._pretimers if not isinstance(timer, StepHook))
        for timer_id, timer in enumerate(timers):
            timer.p.tid = timer_id


def remove_hooks(cerebro: bt.Cerebro, should_remove: Callable[[Any], bool]) -> None:
    """Remove hooks whose owner satisfies `should_remove`; Cerebro keeps timers between runs."""
    timers = cerebro._pretimers
    cerebro._pretimers = [
        timer
        for timer in timers
        if not (isinstance(timer, StepHook) and should_remove(timer.owner))
    ]
