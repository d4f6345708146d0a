"""Conversion of Backtrader commission schemes to `Costs`, and btfolio's base scheme."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import backtrader as bt

from ..core.costs import (
    BASIS_POINT,
    MAX_BPS,
    Costs,
    FeeParameters,
    FeeSchedule,
    add_fee_parameters,
    compute_fee,
    describe_fee_parameters,
)
from ..errors import SettingError

PRICING_METHODS = (
    "_getcommission",
    "getcommission",
    "confirmexec",
    "getvaluesize",
    "getoperationcost",
    "profitandloss",
)


class Scheme(bt.CommInfoBase):
    """Stock commission scheme whose fee parameters the compiled ledger can evaluate."""

    params: Any = dict(stocklike=True, commtype=bt.CommInfoBase.COMM_PERC, percabs=True)

    def __init__(self, *positional: object, **unknown: object) -> None:
        super().__init__()
        settings = self.get_settings()
        if positional or unknown or self.p.commission:
            rejected = [*map(repr, positional), *unknown] or ["commission"]
            raise SettingError(
                f"{type(self).__name__} takes, by name: {', '.join(self.get_parameter_names())}. "
                f"It does not accept {', '.join(rejected)}."
            )
        for key, value in settings.items():
            upper_bound = MAX_BPS if key.endswith("bps") else math.inf
            if not (isinstance(value, Real) and 0 <= float(value) < upper_bound):
                bound_text = f" and below {upper_bound}" if upper_bound < math.inf else ""
                raise SettingError(f"A cost's {key} must be at least 0{bound_text}, not {value!r}.")
        self.fee_parameters = self._build_fee_parameters()

    @classmethod
    def get_parameter_names(cls) -> list[str]:
        inherited = set(bt.CommInfoBase.params._getkeys())
        return [key for key in cls.params._getkeys() if key not in inherited]

    def get_settings(self) -> dict[str, float]:
        return {
            key: value
            for key in self.get_parameter_names()
            if (value := getattr(self.p, key)) is not None
        }

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value:g}" for key, value in self.get_settings().items())
        return f"{type(self).__name__}({settings})"

    def __add__(self, other: bt.CommInfoBase) -> CombinedCommission:
        return CombinedCommission(self, other)

    def __radd__(self, other: bt.CommInfoBase) -> CombinedCommission:
        return CombinedCommission(other, self)

    def _build_fee_parameters(self) -> FeeParameters:
        return FeeParameters()

    def _getcommission(self, size: float, price: float, pseudoexec: bool) -> float:
        return compute_fee(self.fee_parameters, size, price)


NO_COMMISSION = Scheme()


class CombinedCommission(Scheme):
    """The sum of `schemes`, such as a broker's schedule, half the spread and a tax.

    Adding any commission scheme to one of btfolio's with `+` creates one.
    """

    def __init__(self, *schemes: bt.CommInfoBase) -> None:
        super().__init__()
        self.schemes, total = schemes, cast(FeeParameters | None, FeeParameters())
        for scheme in schemes:
            if not isinstance(scheme, bt.CommInfoBase) or scheme.p.interest:
                raise SettingError(
                    f"Only commission schemes without interest add up, not {scheme!r}. For a "
                    "rate, add ProportionalCommission(bps=5)."
                )
            parameters = _get_fee_parameters(scheme)
            total = total and parameters and add_fee_parameters(total, parameters)
        if total and (bps := max(total.buy_rate, total.sell_rate) / BASIS_POINT) >= MAX_BPS:
            raise SettingError(
                f"The rates of {self!r} must add up to below {MAX_BPS}, not {bps:g}."
            )
        self.total_parameters = total
        """None if only Python can compute the sum."""

    def __repr__(self) -> str:
        return " + ".join(_build_fee_schedule(scheme).description for scheme in self.schemes)

    def _getcommission(self, size: float, price: float, pseudoexec: bool) -> float:
        return sum(
            scheme.getcommission(size, price) if pseudoexec else scheme.confirmexec(size, price)
            for scheme in self.schemes
        )


def build_costs(schemes: Sequence[bt.CommInfoBase], impact: float = 0.0) -> Costs:
    """Build `Costs` from one commission scheme per asset and the `impact` coefficient."""
    schemes_by_id = {id(scheme): scheme for scheme in schemes}
    fee_schedules = {key: _build_fee_schedule(scheme) for key, scheme in schemes_by_id.items()}
    return Costs([fee_schedules[id(scheme)] for scheme in schemes], impact)


def _build_fee_schedule(scheme: bt.CommInfoBase) -> FeeSchedule:
    fee_parameters = _get_fee_parameters(scheme)
    if not (description := describe_fee_parameters(fee_parameters)):
        description = repr(scheme) if isinstance(scheme, Scheme) else type(scheme).__name__
    return FeeSchedule(description, fee_parameters, scheme)


def _get_fee_parameters(scheme: bt.CommInfoBase) -> FeeParameters | None:
    params = scheme.p
    if (
        not scheme.stocklike
        or params.mult != 1
        or params.leverage != 1
        or (params.interest and params.interest_long)
    ):
        raise SettingError(
            f"The commission scheme {type(scheme).__name__} is for futures or borrowing, but "
            "btfolio buys shares with cash. Give it stocklike=True, and no margin, mult, leverage "
            "or interest_long."
        )
    if type(scheme) is CombinedCommission:
        return scheme.total_parameters
    base = Scheme if isinstance(scheme, Scheme) else bt.CommInfoBase
    if any(getattr(type(scheme), name) is not getattr(base, name) for name in PRICING_METHODS):
        return None
    if isinstance(scheme, Scheme):
        return scheme.fee_parameters
    if scheme._commtype == scheme.COMM_PERC:
        return FeeParameters(buy_rate=params.commission, sell_rate=params.commission)
    return FeeParameters(per_share=params.commission)
