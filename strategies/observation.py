"""The observation of an agent, built by the same code for training and for trading."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..compiled import Floats, Integers
from ..core.arrays import grow_array
from ..core.cutoff_times import CutoffTimes
from ..core.market_data import CLOSED, NOT_IN_UNIVERSE, UNLISTED, MarketData
from ..feeds.features import FeatureTable

type Observation = dict[str, NDArray[Any]]


class ObservationBuilder:
    """Builds observations from a market that may still be growing.

    An observation at a row depends only on that row and earlier ones.

    Args:
        observed: Feeds that are observed but not traded, on the same bars as `market`.
        window: The number of returns of each asset.
    """

    def __init__(
        self,
        market: MarketData,
        observed: MarketData | None,
        window: int,
        features: FeatureTable | None,
    ) -> None:
        self._market, self._window, self._features = market, window, features
        self._sources = {"returns": market} | ({} if observed is None else {"observed": observed})
        self._returns = {
            key: np.empty((0, source.asset_count), np.float32)
            for key, source in self._sources.items()
        }
        """Row t + window - 1 has the log returns into bar t, so every bar has a full window."""
        self._mask = np.empty((0, market.asset_count), np.int8)
        self._tables: Observation = {}
        """Each entry of the observation except the weights, indexed by row."""
        self._row_count = 0

    def __getstate__(self) -> dict[str, Any]:
        """Omit the overlapping windows, which would be copied one by one."""
        return vars(self) | {"_tables": {}, "_row_count": 0}

    def build_observation(self, rows: int | Integers, weights: Floats) -> Observation:
        """Return new arrays for the close of `rows`, where the account holds `weights`.

        With an array of `rows`, every entry has a leading axis of the same length.
        """
        if self._row_count < len(self._market):
            self._append_rows()
        if isinstance(rows, int):
            observation = {key: table[rows].copy() for key, table in self._tables.items()}
        else:
            observation = {key: table[rows] for key, table in self._tables.items()}
        observation["weights"] = weights.astype(np.float32)
        return observation

    def _append_rows(self) -> None:
        start, stop, padding = self._row_count, len(self._market), self._window - 1
        for key, source in self._sources.items():
            returns = self._returns[key] = grow_array(self._returns[key], stop + padding)
            first_row = max(start, 1)
            returns[first_row + padding : stop + padding] = _compute_log_returns(
                source, first_row, stop
            )
            returns[: padding + 1] = 0.0
            self._tables[key] = sliding_window_view(returns, self._window, axis=0).swapaxes(1, 2)
        self._tables["mask"] = self._mask = grow_array(self._mask, stop)
        self._mask[start:stop] = self._market.status[start:stop] & NOT_IN_UNIVERSE == 0
        if (features := self._features) is not None:
            table = self._tables.get("features", np.empty((0, len(features.names)), np.float32))
            self._tables["features"] = table = grow_array(table, stop)
            table[start:stop] = self._align_features(features, start, stop)
        self._row_count = stop

    def _align_features(self, features: FeatureTable, start: int, stop: int) -> Floats:
        cutoffs = CutoffTimes(features.times).get_times(self._market.times, start, stop)
        rows = np.searchsorted(features.times, cutoffs, side="right") - 1
        return np.where((rows >= 0)[:, None], features.values[rows], 0.0)


def _compute_log_returns(market: MarketData, start: int, stop: int) -> Floats:
    """Return the log returns into the rows `start` to `stop`; 0 at a listing or without a quote.

    A close without a quote can include `delisting_return`, which depends on later bars.
    """
    closes, was_listed = market.last_closes, market.status[start - 1 : stop - 1] & UNLISTED == 0
    relatives = np.ones(was_listed.shape)
    has_return = was_listed & (market.status[start:stop] & CLOSED == 0)
    np.divide(closes[start:stop], closes[start - 1 : stop - 1], out=relatives, where=has_return)
    return np.log(relatives)
