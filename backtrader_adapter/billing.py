"""Makes Backtrader's broker charge the same fees as the ledger when fees vary by bar."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import backtrader as bt

from ..core.frictions import Frictions


class SchemeProxy:
    """Base class of objects that delegate to `_scheme` whatever they do not override."""

    _scheme: bt.CommInfoBase

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_scheme" not in vars(self):
            raise AttributeError(name)
        return getattr(self._scheme, name)


class PerBarCommission(SchemeProxy):
    """Proxy for one feed's commission scheme that applies the current bar's `Frictions`."""

    def __init__(self, broker: bt.BrokerBase, name: str, frictions: Frictions, asset: int) -> None:
        self.original_scheme = broker.comminfo.get(name)
        self._scheme = self.original_scheme or broker.comminfo[None]
        self._frictions, self._asset_index = frictions, asset

    def getcommission(self, size: float, price: float) -> float:
        return self._compute_fee(self._scheme.getcommission, size, price)

    def confirmexec(self, size: float, price: float) -> float:
        return self._compute_fee(self._scheme.confirmexec, size, price)

    def _compute_fee(
        self, compute_commission: Callable[[float, float], float], size: float, price: float
    ) -> float:
        order = self._asset_index, size, price
        return compute_commission(
            *self._frictions.to_unadjusted(*order)
        ) + self._frictions.compute_impact(*order)


def install_per_bar_commissions(
    broker: bt.BrokerBase, feeds: Sequence[bt.AbstractDataBase], frictions: Frictions
) -> None:
    for asset, feed in enumerate(feeds):
        proxy = PerBarCommission(broker, feed._name, frictions, asset)
        broker.comminfo[feed._name] = cast(bt.CommInfoBase, proxy)


def restore_schemes(broker: bt.BrokerBase, feeds: Sequence[bt.AbstractDataBase]) -> None:
    for name in (feed._name for feed in feeds):
        if isinstance(proxy := broker.comminfo.get(name), PerBarCommission):
            del broker.comminfo[name]
            if proxy.original_scheme is not None:
                broker.comminfo[name] = proxy.original_scheme
