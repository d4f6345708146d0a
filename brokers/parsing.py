"""Parsing of commission schemes from text and from per-asset mappings."""

import re
from collections.abc import Mapping, Sequence

import backtrader as bt

from ..backtrader_adapter.commission import NO_COMMISSION, CombinedCommission
from ..core.prices import BOND
from ..errors import SettingError, make_unknown_name_error
from .commissions import SCHEMES, ProportionalCommission

type Commission = str | bt.CommInfoBase | Mapping[str | None, str | bt.CommInfoBase]
"""A scheme, its command-line text, or a mapping by asset name with None as the default key."""


def add_cost_bps(commission: Commission | None, cost_bps: float | None) -> Commission:
    """Return `commission` plus `cost_bps` a side on every asset but the synthetic bond."""
    spread = ProportionalCommission(bps=cost_bps or 0)
    if commission is None or not cost_bps:
        return spread if commission is None else commission
    if not isinstance(commission, Mapping):
        return CombinedCommission(parse_scheme(commission), spread)
    return {None: spread} | {
        name: scheme if name == BOND else CombinedCommission(parse_scheme(scheme), spread)
        for name, scheme in commission.items()
    }


def resolve_asset_schemes(
    commission: Commission, assets: Sequence[str], bond: int | None = None
) -> list[bt.CommInfoBase]:
    """Return the scheme for each of `assets`.

    The asset at index `bond` has no commission unless `commission` names it.
    """
    raw_schemes = commission if isinstance(commission, Mapping) else {None: commission}
    asset_schemes = {name: parse_scheme(scheme) for name, scheme in raw_schemes.items()}
    default_scheme = asset_schemes.pop(None, NO_COMMISSION)
    for name in asset_schemes:
        if name not in assets:
            raise make_unknown_name_error("asset in commission", str(name), assets)
    return [
        asset_schemes.get(name, NO_COMMISSION if i == bond else default_scheme)
        for i, name in enumerate(assets)
    ]


def parse_scheme(scheme: str | bt.CommInfoBase) -> bt.CommInfoBase:
    """Parse `scheme`, such as `ibkr`, `flat:5` or `ibkr+proportional:buy_bps=50`."""
    if isinstance(scheme, bt.CommInfoBase):
        return scheme
    if not isinstance(scheme, str):
        raise SettingError(
            f"commission must be a scheme such as 'ibkr' or FlatCommission(per_order=1), not "
            f"{scheme!r}. For a rate, use cost_bps."
        )
    if len(terms := re.split(r"\+(?![\d.])", scheme)) > 1:  # 1e+3 is a number
        return CombinedCommission(*map(parse_scheme, terms))
    name, _, arguments = (part.strip() for part in scheme.lower().partition(":"))
    if name not in SCHEMES:
        raise make_unknown_name_error("commission scheme", name, SCHEMES)
    if name == "proportional" and not arguments:
        raise SettingError(f"commission={scheme!r} requires a rate, as in proportional:bps=10.")
    settings = {}
    for argument in filter(None, arguments.split(",")):
        key, _, amount = argument.rpartition("=")
        try:
            settings[key.strip().replace("-", "_") or SCHEMES[name].get_parameter_names()[0]] = (
                float(amount)
            )
        except ValueError:
            raise SettingError(f"{amount!r} in commission {scheme!r} is not a number.") from None
    return SCHEMES[name](**settings)
