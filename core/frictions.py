"""Fees, impact and lot sizes at one bar, used both for a rule's cost rates and by the ledger.

An account holds adjusted shares, whose count is unaffected by splits. A broker counts unadjusted
shares, so lots and per-share fees are restated on each bar if the data has both prices.
"""

from typing import NamedTuple

import numpy as np

from ..compiled import Floats, Integers, python_or_inlined, vector_kernel, with_fixed_types
from ..errors import SettingError
from ..formats import format_truncated_list
from .costs import IMPACT, PER_SHARE, PER_SHARE_SOLD, Costs, compute_impact_cost
from .market_data import MarketData


class FrictionArrays(NamedTuple):
    table: Floats
    """`Costs.table` for the current bar."""
    lots: Floats
    quoted_table: Floats
    quoted_lots: Floats
    share_ratios: Floats
    """Empty if no restatement is required."""
    impact_scales: Floats
    """Empty if there is no impact."""
    impact: float


class Frictions:
    """Per-bar costs and lots. `as_traded` is False if sizes are already in unadjusted shares."""

    def __init__(self, costs: Costs, lots: Floats, market: MarketData, as_traded: bool) -> None:
        self.costs, self._market, self._quoted_lots = costs, market, lots
        counts_shares = as_traded and (costs.counts_shares or bool(lots.any()))
        if counts_shares and market.nominal_prices:
            raise SettingError(
                "These prices all start at 1, so they have no real number of shares for lots or "
                "fees per share to count. Give the cost in basis points, as in --cost-bps 5 "
                "(cost_bps=5), and no lot."
            )
        may_count_shares = counts_shares or (as_traded and bool(costs.custom_schemes))
        self.uses_share_ratios = market.with_share_ratios and may_count_shares
        self.varies_by_bar = self.uses_share_ratios or bool(costs.impact)
        # Without an allocated IMPACT row, LLVM's overlap check reaches into the next array on the
        # heap, and may fall back to a scalar loop that rounds differently.
        table = np.vstack([costs.table, np.zeros(market.asset_count)])
        self.table = table if costs.impact else table[:IMPACT]
        self.lots, self._row = lots.copy() if self.varies_by_bar else lots, 0

    @property
    def arrays(self) -> FrictionArrays:
        market, impact = self._market, float(self.costs.impact)
        ratios, empty = market.share_ratios, market.share_ratios[:0]
        per_bar_tables = (
            ratios if self.uses_share_ratios else empty,
            market.get_impact_scales() if impact else empty,
        )
        quoted = self.costs.table, self._quoted_lots
        return FrictionArrays(self.table, self.lots, *quoted, *per_bar_tables, impact)

    def set_rows(self, fill_row: int, decision_row: int) -> None:
        """Update for orders sent after the close of `decision_row` and priced at `fill_row`."""
        if self.varies_by_bar:
            self._row = fill_row
            _set_rows(self.arrays, fill_row, decision_row)

    def to_unadjusted(self, asset: int, size: float, price: float) -> tuple[float, float]:
        """Convert an order's adjusted `size` and `price` to unadjusted ones at the current bar."""
        ratio = self._market.share_ratios.item(self._row, asset) if self.uses_share_ratios else 1.0
        return size * ratio, price / ratio

    def compute_impact(self, asset: int, size: float, price: float) -> float:
        if not self.costs.impact:
            return 0.0
        return compute_impact_cost(self.table.item(IMPACT, asset), abs(size) * price)

    def compute_fee(self, asset: int, size: float, price: float) -> float:
        commission = self.costs.compute_fee(asset, *self.to_unadjusted(asset, size, price))
        return commission + self.compute_impact(asset, size, price)

    def get_share_ratios(self, rows: Integers, assets: Integers) -> Floats:
        return (
            self._market.share_ratios[rows, assets]
            if self.uses_share_ratios
            else np.ones(len(rows))
        )

    def compute_fees(
        self,
        fill_rows: Integers,
        decision_rows: Integers,
        assets: Integers,
        sizes: Floats,
        prices: Floats,
    ) -> Floats:
        """Return the fee plus impact of each order. The rows are as in `set_rows`."""
        ratios = self.get_share_ratios(fill_rows, assets)
        fees = self.costs.compute_fees(assets, sizes * ratios, prices / ratios)
        if self.costs.impact:
            scales = self._market.get_impact_scales()[decision_rows, assets]
            _add_impact(self.costs.impact * scales, abs(sizes) * prices, fees)
        return fees


def check_volumes(market: MarketData) -> None:
    if assets_without_volume := market.find_assets_without_volume():
        raise SettingError(
            "impact requires volumes, and there are none for "
            f"{format_truncated_list(assets_without_volume)}. Use prices with a volume column, or "
            "--tickers, or give a flat --cost-bps instead."
        )


@python_or_inlined
def set_rows(frictions: FrictionArrays, fill_row: int, decision_row: int) -> None:
    table, quoted, asset_count = frictions.table, frictions.quoted_table, len(frictions.lots)
    for i in range(asset_count if len(frictions.share_ratios) else 0):
        ratio = frictions.share_ratios[fill_row, i]
        frictions.lots[i] = frictions.quoted_lots[i] / ratio
        table[PER_SHARE, i] = quoted[PER_SHARE, i] * ratio
        table[PER_SHARE_SOLD, i] = quoted[PER_SHARE_SOLD, i] * ratio
    for i in range(asset_count if len(frictions.impact_scales) else 0):
        table[IMPACT, i] = frictions.impact * frictions.impact_scales[decision_row, i]


_set_rows = with_fixed_types(vector_kernel(set_rows))


@vector_kernel
def _add_impact(coefficients: Floats, values: Floats, fees: Floats) -> None:
    for order in range(len(fees)):
        fees[order] += compute_impact_cost(coefficients[order], values[order])
