"""The measures of an account with margin or cash flows."""

from collections.abc import Mapping

import numpy as np

from ..compiled import Floats, Times
from ..core.calendar import DAYS_PER_YEAR
from ..core.cash_flows import compute_money_weighted_return
from ..core.interest import compute_mean_rate
from ..core.prices import format_timestamp
from ..core.simulate import AccountHistory
from .run import Run
from .summary import FlowMeasures, MarginMeasures, TermsAssumptions


def describe_terms(run: Run, times: Times) -> TermsAssumptions:
    """Return the financing and the cash flows that `run` has over `times`."""
    config, terms, assumptions = run.config, run.terms, TermsAssumptions()
    if terms.borrow_fees is not None:
        fees, fee = terms.borrow_fees, config.borrow_fee
        assumptions |= {
            "borrow_fee": dict(zip(run.market.assets, fees.tolist(), strict=True))
            if isinstance(fee, Mapping | str)
            else float(fee),
            "mean_margin_rate": compute_mean_rate(terms.margin_rate, times),
            "maintenance_margin": float(config.maintenance_margin),
        }
    if terms.cash_flows is not None:
        growth = terms.cash_flow_growth
        assumptions |= {"cash_flows": str(terms.cash_flows), "cash_flow_growth": growth}
    return assumptions


def describe_closing(run: Run, history: AccountHistory, first_row: int) -> str | None:
    """Return a note if the account went bankrupt or was depleted."""
    if (date := _format_end(run, history, first_row)) is None:
        return None
    if not history.is_depleted:
        return f"The account went bankrupt on {date}, and holds nothing from then on."
    if history.balances[-2]:
        return f"Withdrawals depleted the account on {date}, so the run ends there."
    return f"Withdrawals depleted the account on {date}. Later returns are those without flows."


def measure_margin(
    run: Run, history: AccountHistory, first_row: int, weights: Floats
) -> MarginMeasures:
    """Measure an account that held `weights` at each close from `first_row` on."""
    exposures = np.abs(weights).sum(axis=1)
    return {
        "max_gross_exposure": float(exposures.max()),
        "financing_costs": float(history.financing.sum()),
        "margin_calls": int((exposures * run.config.maintenance_margin > 1).sum()),
        "bankruptcy_date": None if history.is_depleted else _format_end(run, history, first_row),
    }


def measure_flows(run: Run, history: AccountHistory, first_row: int) -> FlowMeasures:
    """Measure an account that opened at `first_row`. Each flow is dated at its fill."""
    market, balances = run.market, history.balances
    years = market.calendar.to_days(market.times[first_row:][: len(balances)]) / DAYS_PER_YEAR
    flow_years = years[:-1] if run.fill == "close" else years[1:]
    return {
        "final_balance": float(balances[-1]),
        "net_deposits": float(history.flows.sum()),
        "money_weighted_return": compute_money_weighted_return(
            np.r_[years[0], flow_years, years[-1]], np.r_[balances[0], history.flows, -balances[-1]]
        ),
        "depletion_date": _format_end(run, history, first_row) if history.is_depleted else None,
    }


def _format_end(run: Run, history: AccountHistory, first_row: int) -> str | None:
    offset = history.closing_offset
    return None if offset is None else format_timestamp(run.market.times[first_row + offset])
