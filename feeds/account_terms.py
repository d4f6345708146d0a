"""Resolution of a run's financing and cash-flow options against its market."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from ..compiled import Floats
from ..core.cash_flows import CashFlows
from ..core.config import BORROW_FEE, DEFAULT_BORROW_FEE, RunConfig
from ..core.financing import CASH_ACCOUNT, AccountTerms
from ..core.interest import Rate, RateSeries
from ..core.market_data import MarketData
from ..core.parameters import check_value, parse_value
from ..errors import SettingError, make_unknown_name_error
from .rates import TBILL, load_rate

MARGIN_SPREAD = 0.015
"""The default margin rate is the Treasury bill rate plus this."""


def build_account_terms(config: RunConfig, market: MarketData) -> AccountTerms:
    """Return the terms of an account with the options of `config`, whose files are loaded."""
    flows, growth = config.cash_flows, config.cash_flow_growth
    assert flows is None or isinstance(flows, CashFlows)
    if growth is not None and not (flows and flows.has_periodic_amounts):
        raise SettingError(
            f"cash_flow_growth={growth:g} indexes periodic amounts such as 500:monthly, and "
            + (f"cash_flows is {flows}." if flows else "needs --cash-flow (cash_flows=).")
        )
    if not config.uses_margin:
        return CASH_ACCOUNT if flows is None else AccountTerms(None, 0.0, flows, growth or 0.0)
    fees = _resolve_borrow_fees(config.borrow_fee, market.assets)
    return AccountTerms(fees, _resolve_margin_rate(config, market), flows, growth or 0.0)


def _resolve_borrow_fees(source: float | Mapping[str, float] | str, assets: list[str]) -> Floats:
    """Return each asset's fee. An asset that `source` does not name has the default fee."""
    if not isinstance(source, Mapping | str):
        return np.full(len(assets), float(source))
    if isinstance(source, str):
        pairs = [part.rpartition(":") for part in source.split(",")]
        if not all(name.strip() for name, _, _ in pairs):
            raise SettingError(
                f"borrow_fee must be a fraction a year such as 0.005, or one by asset such as "
                f"GME:0.3,AMC:0.1, not {source!r}."
            )
        source = {name.strip(): parse_value(text) for name, _, text in pairs}
    fees = dict.fromkeys(assets, DEFAULT_BORROW_FEE)
    for name, fee in source.items():
        if str(name) not in fees:
            raise make_unknown_name_error("asset in borrow_fee", str(name), assets)
        check_value(f"The borrow_fee of {name}", fee, DEFAULT_BORROW_FEE, BORROW_FEE)
        fees[str(name)] = fee
    return np.array([*fees.values()], float)


def _resolve_margin_rate(config: RunConfig, market: MarketData) -> Rate:
    if config.margin_rate is not None:
        return config.margin_rate
    if market.calendar.nominal_year is None:
        return _load_default_margin_rate()
    if config.max_leverage > 1:
        raise SettingError(
            f"max_leverage={config.max_leverage:g} needs a margin_rate, because these prices have "
            "no real dates to match with Treasury bill rates. Give one, as in --margin-rate 0.05."
        )
    return MARGIN_SPREAD


@cache
def _load_default_margin_rate() -> RateSeries:
    bills = load_rate(TBILL)
    assert isinstance(bills, RateSeries)
    source, rates = f"{bills.source} plus {MARGIN_SPREAD:.1%}", bills.rates + MARGIN_SPREAD
    return replace(bills, source=source, rates=rates, extends_forward=True, extends_backward=True)
