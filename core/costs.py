"""Order costs: one fee formula for the built-in schemes, and its parameters for each asset."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload

from ..compiled import INLINE_OPTIONS, Floats, Integers, kernel, python_or_inlined

BASIS_POINT = 1e-4
MAX_BPS = 5000
NO_CAP = 1e30  # finite, so that the fee for a size of 0 is not NaN


BUY_RATE, SELL_RATE, PER_SHARE, PER_SHARE_SOLD = 0, 1, 3, 6  # rows of `Costs.table`
IMPACT = 8  # the row that `Frictions` adds, if there is any impact


class FeeParameters(NamedTuple):
    """The parameters of `compute_fee` for a built-in scheme. Rates are fractions of order value."""

    buy_rate: float = 0.0
    sell_rate: float = 0.0
    per_order: float = 0.0
    per_share: float = 0.0
    minimum: float = 0.0
    cap_rate: float = NO_CAP
    per_share_sold: float = 0.0
    per_share_sold_cap: float = NO_CAP


@python_or_inlined
def compute_fee(parameters: FeeParameters, size: float, price: float) -> float:
    """Return the fee for an order of `size` shares at `price`. `size` is negative for a sale."""
    shares = abs(size)
    value = shares * price
    base_fee = parameters.per_order + min(
        max(parameters.per_share * shares, parameters.minimum), parameters.cap_rate * value
    )
    buy_fee = parameters.buy_rate * value
    sell_fee = parameters.sell_rate * value + min(
        parameters.per_share_sold * shares, parameters.per_share_sold_cap
    )
    return base_fee + (buy_fee if size > 0 else sell_fee) if size != 0 else 0.0


def add_fee_parameters(left: FeeParameters, right: FeeParameters) -> FeeParameters | None:
    """Return the parameters of the sum of two fees, or None if `compute_fee` cannot express it.

    That is so if both have a fee per share of the same kind, and either has a minimum or a cap.
    """
    totals = {name: getattr(left, name) + getattr(right, name) for name in FeeParameters._fields}
    for amount_names, cap_name in (
        (("per_share", "minimum"), "cap_rate"),
        (("per_share_sold",), "per_share_sold_cap"),
    ):
        charging = [
            fee for fee in (left, right) if any(getattr(fee, name) for name in amount_names)
        ]
        totals[cap_name] = min((getattr(fee, cap_name) for fee in charging), default=NO_CAP)
        has_minimum = "minimum" in amount_names and totals["minimum"] > 0
        if len(charging) > 1 and (has_minimum or totals[cap_name] < NO_CAP):
            return None
    return FeeParameters(**totals)


@python_or_inlined
def compute_impact_cost(coefficient: float, value: float) -> float:
    """Return the square-root impact cost of an order of `value`, capped at half of `value`."""
    return value * min(coefficient * math.sqrt(value), MAX_BPS * BASIS_POINT)


class Pricer(Protocol):
    def getcommission(self, size: float, price: float) -> float: ...


class FeeSchedule(NamedTuple):
    """One commission scheme."""

    description: str
    fee_parameters: FeeParameters | None
    """None if the scheme has its own pricing code, which only Python can call."""
    pricer: Pricer | None = None

    def compute_fee(self, size: float, price: float) -> float:
        if self.fee_parameters is not None:
            return compute_fee(self.fee_parameters, size, price)
        assert self.pricer is not None
        return float(self.pricer.getcommission(size, price)) if size else 0.0


class Costs:
    """The fee schedule of each asset, and the market `impact` coefficient."""

    def __init__(self, fee_schedules: Sequence[FeeSchedule], impact: float = 0.0) -> None:
        self.fee_schedules, self.impact = list(fee_schedules), impact
        schedules_by_id = {id(schedule): schedule for schedule in fee_schedules}
        unique_schedules = schedules_by_id.values()
        self.custom_schemes = [
            schedule.description for schedule in unique_schedules if schedule.fee_parameters is None
        ]
        """The descriptions of the schemes that kernels cannot evaluate."""
        parameter_sets = [
            schedule.fee_parameters or FeeParameters() for schedule in unique_schedules
        ]
        index_by_id = {key: index for index, key in enumerate(schedules_by_id)}
        columns = [index_by_id[id(schedule)] for schedule in fee_schedules]
        self.table: Floats = np.ascontiguousarray(np.array(parameter_sets, float)[columns].T)
        """A row per field of `FeeParameters`, a column per asset."""
        self.is_proportional = not impact and all(
            parameters[2:] == FeeParameters()[2:] for parameters in parameter_sets
        )
        """The rates in `table` depend on neither the price nor the size of an order."""
        self.counts_shares = any(
            parameters.per_share or parameters.per_share_sold for parameters in parameter_sets
        )
        self.is_free = not (self.custom_schemes or impact) and all(
            parameters == FeeParameters() for parameters in parameter_sets
        )

    @classmethod
    def from_proportional_rate(cls, bps: float, asset_count: int, bond: int | None = None) -> Costs:
        """Return costs of `bps` basis points per side on every asset except column `bond`."""
        parameters = FeeParameters(bps * BASIS_POINT, bps * BASIS_POINT)
        stock_schedule = FeeSchedule(describe_fee_parameters(parameters), parameters)
        bond_schedule = FeeSchedule("none", FeeParameters())
        return cls([bond_schedule if i == bond else stock_schedule for i in range(asset_count)])

    def describe_fees(self, bond: int | None = None) -> str:
        """Return a short description of the costs, ignoring column `bond`, which has none."""
        schedules = [
            schedule for i, schedule in enumerate(self.fee_schedules) if i != bond
        ] or self.fee_schedules
        descriptions = list(dict.fromkeys(schedule.description for schedule in schedules))
        fees = descriptions[0] if len(descriptions) == 1 else f"by asset: {'; '.join(descriptions)}"
        if not self.impact:
            return fees
        return f"{fees}, and " * (fees != "none") + f"square-root impact of {self.impact:g}"

    def compute_fee(self, asset: int, size: float, price: float) -> float:
        return self.fee_schedules[asset].compute_fee(size, price)

    def compute_fees(self, assets: Integers, sizes: Floats, prices: Floats) -> Floats:
        """Return the fee for each order, computed from `table`."""
        fees = np.empty(len(sizes))
        _compute_order_fees(self.table, assets, sizes, prices, fees)
        return fees


def describe_fee_parameters(parameters: FeeParameters | None) -> str:
    """Describe `parameters` if they are one rate for both sides; otherwise return ""."""
    if parameters is None or parameters != FeeParameters(parameters.buy_rate, parameters.buy_rate):
        return ""
    return f"{parameters.buy_rate / BASIS_POINT:g} bp a side" if parameters.buy_rate else "none"


def compute_order_fee(fee_source: Any, asset: int, size: float, price: float) -> float:
    """Return an order's fee. `fee_source` is `Costs` or `Frictions`, or in a kernel its `table`."""
    if isinstance(fee_source, np.ndarray):  # a kernel that runs with NUMBA_DISABLE_JIT
        return _compute_table_fee(fee_source, asset, size, price)
    return float(fee_source.compute_fee(asset, size, price))


@overload(compute_order_fee, jit_options=INLINE_OPTIONS)
def _overload_order_fee(fee_source: Any, asset: Any, size: Any, price: Any) -> Callable[..., float]:
    return _compute_table_fee


def _compute_table_fee(fee_source: Any, asset: Any, size: Any, price: Any) -> float:
    parameters = FeeParameters(
        fee_source[0, asset],
        fee_source[1, asset],
        fee_source[2, asset],
        fee_source[3, asset],
        fee_source[4, asset],
        fee_source[5, asset],
        fee_source[6, asset],
        fee_source[7, asset],
    )
    if len(fee_source) > IMPACT:
        return compute_fee(parameters, size, price) + compute_impact_cost(
            fee_source[IMPACT, asset], abs(size) * price
        )
    return compute_fee(parameters, size, price)


@kernel
def _compute_order_fees(
    table: Floats, assets: Integers, sizes: Floats, prices: Floats, fees: Floats
) -> None:
    for order in range(len(fees)):
        fees[order] = compute_order_fee(table, assets[order], sizes[order], prices[order])
