"""Commission schemes for any Backtrader strategy. Each rate's name includes its unit."""

from typing import TYPE_CHECKING

from ..backtrader_adapter.commission import Scheme
from ..core.costs import BASIS_POINT, NO_CAP, FeeParameters


class ProportionalCommission(Scheme):
    """`bps` of the value on each side. `buy_bps` or `sell_bps` replaces it on that side."""

    params = dict(bps=0.0, buy_bps=None, sell_bps=None)

    if TYPE_CHECKING:  # Backtrader's metaclass takes these keywords

        def __init__(
            self, *, bps: float = ..., buy_bps: float | None = ..., sell_bps: float | None = ...
        ) -> None: ...

    def _build_fee_parameters(self) -> FeeParameters:
        buy_bps, sell_bps = (
            self.p.bps if side_bps is None else side_bps
            for side_bps in (self.p.buy_bps, self.p.sell_bps)
        )
        return FeeParameters(buy_rate=buy_bps * BASIS_POINT, sell_rate=sell_bps * BASIS_POINT)


class FlatCommission(Scheme):
    """The same amount, `per_order`, for every order."""

    params = dict(per_order=1.0)

    if TYPE_CHECKING:

        def __init__(self, *, per_order: float = ...) -> None: ...

    def _build_fee_parameters(self) -> FeeParameters:
        return FeeParameters(per_order=self.p.per_order)


class PerShareCommission(Scheme):
    """A fee per share, with a minimum and a maximum per order.

    Args:
        per_share: The fee per share.
        minimum: The minimum fee per order.
        cap_bps: The maximum fee, in basis points of the order's value. It overrides `minimum`.
        sell_bps: An additional regulatory fee, in basis points of a sale's value.
        per_share_sold: An additional regulatory fee per share sold.
        per_share_sold_cap: The maximum of the `per_share_sold` fee per order.
    """

    params = dict(
        per_share=0.005,
        minimum=0.0,
        cap_bps=None,
        sell_bps=0.0,
        per_share_sold=0.0,
        per_share_sold_cap=None,
    )

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            per_share: float = ...,
            minimum: float = ...,
            cap_bps: float | None = ...,
            sell_bps: float = ...,
            per_share_sold: float = ...,
            per_share_sold_cap: float | None = ...,
        ) -> None: ...

    def _build_fee_parameters(self) -> FeeParameters:
        params = self.p
        return FeeParameters(
            sell_rate=params.sell_bps * BASIS_POINT,
            per_share=params.per_share,
            minimum=params.minimum,
            cap_rate=NO_CAP if params.cap_bps is None else params.cap_bps * BASIS_POINT,
            per_share_sold=params.per_share_sold,
            per_share_sold_cap=NO_CAP
            if params.per_share_sold_cap is None
            else params.per_share_sold_cap,
        )


# The SEC's fee from April 2026 ($20.60 a million) and FINRA's trading activity fee for 2026.
US_SALES_FEES = dict(sell_bps=0.206, per_share_sold=0.000195, per_share_sold_cap=9.79)


class InteractiveBrokersFixed(PerShareCommission):
    """Interactive Brokers' fixed plan for US shares."""

    params = dict(per_share=0.005, minimum=1.0, cap_bps=100.0, **US_SALES_FEES)


class AlpacaCommission(PerShareCommission):
    """No commission: only the audit-trail fee and the regulators' fees on sales."""

    params = dict(per_share=0.000003, **US_SALES_FEES)


SCHEMES: dict[str, type[Scheme]] = {
    "proportional": ProportionalCommission,
    "flat": FlatCommission,
    "per-share": PerShareCommission,
    "ibkr": InteractiveBrokersFixed,
    "alpaca": AlpacaCommission,
}
