"""Cover's universal portfolio."""

import math
from functools import partial

import numpy as np

from ..compiled import Flags, Floats, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import parameter, require_integer
from ..resources import in_threads
from .base import PortfolioStrategy
from .simplex import copy
from .solvers.experts import validate_expert_count

# A tile of samples stays in the processor's cache while a chunk of bars is processed, and its
# products are small enough for BLAS to use one thread.
TILE_SAMPLES, CHUNK_BARS = 192, 32
PART_COUNT, MIN_THREADED_PRODUCTS = 4, 10**7
"""The number of parts is fixed, so that rounding does not depend on the number of cores."""


class UPRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        samples: int = parameter(10_000, require_integer(at_least=1, at_most=10_000_000))

    p: Parameters

    def prepare(self, market: Market) -> None:
        asset_count = market.size
        validate_expert_count("samples", self.p.samples, asset_count)
        draw_count = -(-self.p.samples // asset_count)
        self._random = np.random.default_rng(self.config.seed)
        draws = self._random.dirichlet(np.ones(asset_count), draw_count).T
        # Every rotation of a draw is a sample, so the initial mean has exactly equal weights.
        tile_count = -(-draw_count * asset_count // TILE_SAMPLES)
        samples, wealth = (
            np.full((asset_count, tile_count * TILE_SAMPLES), 1 / asset_count),
            np.zeros(tile_count * TILE_SAMPLES),
        )
        for rotation in range(asset_count):
            samples[:, rotation * draw_count : (rotation + 1) * draw_count] = np.roll(
                draws, rotation, axis=0
            )
        wealth[: draw_count * asset_count] = 1.0
        self._tiles = np.ascontiguousarray(
            samples.reshape(asset_count, tile_count, TILE_SAMPLES).swapaxes(0, 1)
        )
        self._wealth, self._scales, self._bar_count = (
            wealth.reshape(tile_count, TILE_SAMPLES),
            np.zeros(PART_COUNT),
            0,
        )

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        # Growth is measured against equal weights, so that no chunk of bars can overflow.
        relatives = np.ascontiguousarray(bars.relatives / bars.relatives.mean(axis=1)[:, None])
        is_large = relatives.size * self._wealth.size > MIN_THREADED_PRODUCTS
        parts = in_threads(partial(self._sum_part, relatives), range(PART_COUNT), is_large)
        parts = [(sums, scales) for sums, scales in parts if sums.any()]
        scales = np.array([scale for _, scale in parts])
        shares = np.exp(scales - scales.max(axis=0))[:, :, None]
        weights[:] = (shares * [sums for sums, _ in parts]).sum(axis=0)
        weights /= weights.sum(axis=1, keepdims=True)
        self._bar_count += len(bars)

    def _sum_part(self, relatives: Floats, part: int) -> tuple[Floats, Floats]:
        """Return each bar's wealth-weighted sum of the samples in `part`, and its log scale."""
        tile_slice = slice(
            part * len(self._tiles) // PART_COUNT, (part + 1) * len(self._tiles) // PART_COUNT
        )
        sums, scales = np.zeros_like(relatives), np.empty(len(relatives))
        samples = self._tiles[tile_slice], self._wealth[tile_slice], self._scales[part]
        self._scales[part] = _advance_tiles(relatives, self._bar_count, *samples, sums, scales)
        return sums, scales

    def resize(self, change: AssetChange) -> bool:
        """Resize the samples, keeping their wealth. Normalised gamma draws stay uniform."""
        validate_expert_count("samples", self.p.samples, change.market.size)
        added_mask, tiles = change.added_mask, self._tiles.take(change.source, axis=1)
        shape = len(tiles), 1, TILE_SAMPLES
        tiles[:, added_mask] = 0.0
        retained_mass = self._random.standard_gamma((~added_mask).sum(), shape)
        added_mass = self._random.standard_exponential((len(tiles), added_mask.sum(), TILE_SAMPLES))
        total = retained_mass + added_mass.sum(axis=1, keepdims=True)
        tiles *= retained_mass / total / tiles.sum(axis=1, keepdims=True)
        tiles[:, added_mask] = added_mass / total
        self._tiles = tiles
        return True


class UP(PortfolioStrategy):
    """Universal portfolio: the mean of all constant portfolios, weighted by their wealth.

    The mean is taken over at least `samples` portfolios, drawn uniformly.
    """

    name = "up"
    source = "Cover, Mathematical Finance 1991"
    rule_class = UPRule
    p: UPRule.Parameters


@vector_kernel
def _advance_tiles(
    relatives: Floats,
    bar_count: int,
    tiles: Floats,
    wealth: Floats,
    scale: float,
    sums: Floats,
    scales: Floats,
) -> float:
    """Write `sums` and `scales`, and return the new `scale`: the log of the unit of `wealth`."""
    chunk, tile_sums = np.ones((CHUNK_BARS, sums.shape[1])), np.empty((CHUNK_BARS, sums.shape[1]))
    growth, start = np.empty((CHUNK_BARS, TILE_SAMPLES)), 0
    while start < len(relatives):
        # BLAS rounding depends on shape, so a bar's row in a full chunk is the same for any blocks.
        first_row = (bar_count + start) % CHUNK_BARS
        stop = min(start + CHUNK_BARS - first_row, len(relatives))
        rows, total = range(first_row, first_row + stop - start), 0.0
        for row in rows:
            copy(relatives[start + row - first_row], chunk[row])
        for tile in range(len(tiles)):
            tile_wealth = wealth[tile]
            np.dot(chunk, tiles[tile], growth)
            for row in rows:
                for sample in range(TILE_SAMPLES):
                    growth[row, sample] = tile_wealth[sample] = (
                        tile_wealth[sample] * growth[row, sample]
                    )
            np.dot(growth, tiles[tile].T, tile_sums)
            for row in rows:
                for i in range(sums.shape[1]):
                    sums[start + row - first_row, i] += tile_sums[row, i]
            for sample in range(TILE_SAMPLES):
                total += tile_wealth[sample]
        for t in range(start, stop):
            scales[t] = scale
        if (bar_count + stop) % CHUNK_BARS == 0 and total > 0:
            scale += math.log(total)
            for tile in range(len(tiles)):
                for sample in range(TILE_SAMPLES):
                    wealth[tile, sample] /= total
        start = stop
    return scale
