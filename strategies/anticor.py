"""Anticor: transfers weight from recent winners to the laggards cross-correlated with them."""

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import FLAG, parameter, require_integer
from ..errors import SettingError
from ..resources import in_threads
from .base import PortfolioStrategy
from .simplex import apply_drift, uniform
from .solvers.anticor_transfers import advance_anticor_expert
from .solvers.experts import mix_portfolios

WINDOW = require_integer(at_least=2, at_most=120)
# The bars per batch, and the number of correlation products above which threads are faster.
BATCH_BARS, MIN_THREADED_PRODUCTS = 256, 10**7


class ExpertLayer:
    """One Anticor expert per window length, all over the same assets."""

    def __init__(self, windows: range, asset_count: int, applies_drift: bool) -> None:
        self.windows, self.applies_drift = windows, applies_drift
        self.log_relatives = np.empty((0, asset_count))
        """The latest log relatives, enough for two of the longest window."""
        self.portfolios = np.full((len(windows), asset_count), 1 / asset_count)
        self.wealth = uniform(len(windows))

    def advance_experts(self, relatives: Floats) -> tuple[Floats, Floats]:
        """Advance every expert over `relatives`.

        Returns:
            The gross returns, of shape (bars, experts), and the portfolios after each bar, of shape
                (bars, experts, assets).
        """
        log_relatives = np.vstack([self.log_relatives, np.log(relatives)])
        returns = np.empty((len(self.windows), len(relatives)))
        expert_weights = np.empty((*returns.shape, relatives.shape[1]))

        def advance_expert(expert: int) -> None:
            outputs = self.portfolios[expert], returns[expert], expert_weights[expert]
            advance_anticor_expert(
                relatives, log_relatives, self.windows[expert], self.applies_drift, *outputs
            )

        product_count = relatives.size * relatives.shape[1] * sum(self.windows)
        in_threads(
            advance_expert, range(len(self.windows))[::-1], product_count > MIN_THREADED_PRODUCTS
        )
        self.log_relatives = log_relatives[-2 * self.windows[-1] :]
        return np.ascontiguousarray(returns.T), np.ascontiguousarray(expert_weights.swapaxes(0, 1))

    def compute_mixtures(self, relatives: Floats) -> Floats:
        """Advance over `relatives` and return each bar's wealth-weighted mean of the experts."""
        mixtures = np.empty_like(relatives)
        _mix_by_wealth(*self.advance_experts(relatives), self.wealth, mixtures)
        return mixtures


class AnticorWindows(Algorithm):
    """Base class of the Anticor strategies, with one expert per window length.

    Args:
        window, min_window: The longest and the shortest window, in bars.
    """

    class Parameters(Algorithm.Parameters):
        window: int = parameter(30, WINDOW)
        min_window: int = parameter(2, WINDOW)

    p: Parameters

    def check_parameters(self) -> None:
        if self.p.min_window > self.p.window:
            raise SettingError(
                f"{self.get_label()}: min_window must not be above window, but "
                f"min_window={self.p.min_window} and window={self.p.window}."
            )

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        for start in range(0, len(bars), BATCH_BARS):
            batch = slice(start, start + BATCH_BARS)
            weights[batch] = self._compute_targets(bars.relatives[batch])

    def resize(self, change: AssetChange) -> bool:
        layer = self._lower_layer
        layer.log_relatives, layer.portfolios = (
            change.carry(layer.log_relatives, 0.0),
            change.reindex_weights(layer.portfolios),
        )
        closes = change.market.history(len(layer.log_relatives) + 1)[:, change.added_mask]
        layer.log_relatives[len(layer.log_relatives) + 1 - len(closes) :, change.added_mask] = (
            np.log(closes[1:] / closes[:-1])
        )
        return True

    def _build_layer(self, asset_count: int, applies_drift: bool) -> ExpertLayer:
        return ExpertLayer(range(self.p.min_window, self.p.window + 1), asset_count, applies_drift)

    def _compute_targets(self, relatives: Floats) -> Floats:
        raise NotImplementedError

    _lower_layer: ExpertLayer


class AnticorRule(AnticorWindows):
    class Parameters(AnticorWindows.Parameters):
        drift: bool = parameter(False, FLAG)

    p: Parameters

    def prepare(self, market: Market) -> None:
        self._lower_layer = self._build_layer(market.size, bool(self.p.drift))

    def resize(self, change: AssetChange) -> bool:
        return super().resize(change)

    def _compute_targets(self, relatives: Floats) -> Floats:
        return self._lower_layer.compute_mixtures(relatives)


class Anticor(PortfolioStrategy):
    """Moves wealth from winners to the laggards correlated with them one window later.

    With `drift`, each step starts from the drifted weights instead of the last target.
    """

    name = "anticor"
    source = "Borodin, El-Yaniv and Gogan, JAIR 2004"
    rule_class = AnticorRule
    p: AnticorRule.Parameters


class Anticor2Rule(AnticorWindows):
    def prepare(self, market: Market) -> None:
        self._lower_layer = self._build_layer(market.size, applies_drift=True)
        self._upper_layer = self._build_layer(len(self._lower_layer.windows), applies_drift=True)

    def resize(self, change: AssetChange) -> bool:
        return super().resize(change)  # the upper layer trades experts, whose set is unchanged

    def _compute_targets(self, relatives: Floats) -> Floats:
        returns, expert_weights = self._lower_layer.advance_experts(relatives)
        targets = np.empty_like(relatives)
        _mix_by_shares(self._upper_layer.compute_mixtures(returns), expert_weights, targets)
        return targets


class Anticor2(PortfolioStrategy):
    """Anticor that trades the Anticor experts as its assets, with drift in both layers."""

    name = "anticor2"
    source = "Borodin, El-Yaniv and Gogan, JAIR 2004"
    rule_class = Anticor2Rule
    p: Anticor2Rule.Parameters


@vector_kernel
def _mix_by_wealth(
    returns: Floats, expert_weights: Floats, wealth: Floats, mixtures: Floats
) -> None:
    for t in range(len(returns)):
        apply_drift(wealth, returns[t])
        mix_portfolios(wealth, expert_weights[t], mixtures[t])


@vector_kernel
def _mix_by_shares(shares: Floats, expert_weights: Floats, mixtures: Floats) -> None:
    for t in range(len(shares)):
        mix_portfolios(shares[t], expert_weights[t], mixtures[t])
