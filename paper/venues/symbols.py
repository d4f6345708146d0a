"""The mapping from assets to venue symbols."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ...core.market_data import MarketData
from ...errors import SettingError, make_unknown_name_error
from ..records import Holding, State
from .venue import Venue

Symbols = dict[str, str | None]


def resolve_symbols(
    market: MarketData, venue: type[Venue], overrides: Mapping[str, str], bond_fund: str | None
) -> Symbols:
    """Return each asset's symbol at `venue`. Without `bond_fund`, the bond maps to None."""
    assets = market.assets
    for name in overrides:
        if name not in assets:
            raise make_unknown_name_error("asset among the symbols", name, assets)
    symbols: Symbols = {name: overrides.get(name, venue.to_symbol(name)).upper() for name in assets}
    if market.bond is not None:
        symbols[assets[market.bond]] = bond_fund and bond_fund.upper()
    elif bond_fund:
        raise SettingError(
            "A bond fund replaces the synthetic bond, but this strategy trades none."
        )
    names = list(symbols.values())
    if len(set(names)) < len(names):
        duplicate = next(symbol for symbol in names if names.count(symbol) > 1)
        raise SettingError(f"Two assets would both be traded as {duplicate}. Leave one out.")
    return symbols


def assign_symbols(state: State, symbols: Symbols, venue: Venue) -> None:
    """Set each holding's symbol. A position under a replaced symbol is kept, to be sold."""
    for name, symbol in symbols.items():
        holding = state.holdings.setdefault(name, Holding())
        is_changed = holding.shares and holding.symbol != symbol
        if is_changed and holding.symbol in venue.get_snapshot().positions:
            state.holdings[f"{name} ({holding.symbol})"] = holding
            holding = state.holdings[name] = Holding(target=holding.target, closes=holding.closes)
        holding.symbol = symbol
    names_by_symbol = {symbol: name for name, symbol in symbols.items() if symbol}
    for name in state.holdings.keys() - symbols.keys():
        if (new_name := names_by_symbol.get(state.holdings[name].symbol or "")) is not None:
            holding = state.holdings.pop(name)
            state.holdings[new_name].shares, state.holdings[new_name].price = (
                holding.shares,
                holding.price,
            )


def format_with_reasons(names: Iterable[str], reasons: Mapping[str, str]) -> str:
    """Format `names`, grouped by their entry in `reasons`, as in "A, B (reason); C"."""
    groups = defaultdict(list)
    for name in names:
        groups[reasons.get(name, "").rstrip(".")].append(name)
    return "; ".join(
        ", ".join(group) + f" ({reason})" * bool(reason) for reason, group in groups.items()
    )
