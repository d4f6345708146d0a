"""Tests that btfolio's `PandasData` matches Backtrader's."""

from datetime import datetime

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import get_asset_frame, make_random_prices

from btfolio.errors import DataError
from btfolio.feeds import PandasData

DAILY = get_asset_frame(make_random_prices(bars=150, opens=True), "A0")
TIME_OFFSETS = pd.to_timedelta(np.random.default_rng(0).integers(1, 4e10, 150).cumsum(), "us")
INTRADAY = DAILY.set_axis(pd.Timestamp("2021-03-01") + TIME_OFFSETS)
CASES = {
    "daily": (DAILY, {}),
    "capitals": (DAILY.rename(columns=str.title), {}),
    "named columns": (DAILY.rename(columns={"close": "Last"}), {"close": "last", "volume": None}),
    "date column": (DAILY.reset_index(names="when"), {"datetime": "when"}),
    "by position": (DAILY.reset_index(), {"datetime": 0, "open": 4, "close": 1}),
    "whole numbers": (DAILY.round().astype(int), {}),
    "gaps": (DAILY.assign(volume=DAILY.volume.where(DAILY.volume > 2000)), {}),
    "period": (DAILY, {"fromdate": datetime(2020, 1, 15), "todate": datetime(2020, 6, 30)}),
    "zoned": (DAILY.tz_localize("America/New_York"), {"todate": datetime(2020, 6, 30)}),
    "microseconds": (INTRADAY, {"timeframe": bt.TimeFrame.Minutes}),
    "input zone": (INTRADAY, {"tzinput": "Asia/Tokyo", "tz": "Europe/London"}),
}
MODES = [{}, {"runonce": False}, {"preload": False}, {"exactbars": 1}, {"cheat_on_open": True}]


class RecordingCrossover(bt.strategies.MA_CrossOver):
    params = dict(fast=2, slow=4)

    def start(self):
        self.recorded = []

    def next(self):
        self.recorded.append([line[0] for feed in self.datas for line in feed.lines.itersize()])
        super().next()


def assert_matches_backtrader(make_feed, add_feed=bt.Cerebro.adddata, **mode):
    runs = []
    for base in (PandasData, bt.feeds.PandasData):
        cerebro = bt.Cerebro(**mode)
        add_feed(cerebro, make_feed(base))
        cerebro.addstrategy(RecordingCrossover)
        runs.append((cerebro.run()[0].recorded, cerebro.broker.getvalue()))
    np.testing.assert_array_equal(runs[0][0], runs[1][0])
    assert runs[0][1] == runs[1][1] != 10_000


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_line_values_and_final_value_match_backtrader(case, mode):
    frame, params = CASES[case]
    assert_matches_backtrader(lambda base: base(dataname=frame, **params), **mode)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_subclass_with_extra_lines_or_custom_load_matches_backtrader(mode):
    def make_signal_feed(base):
        class WithSignal(base):
            lines, params = ("signal",), dict(signal=-1)

        return WithSignal(dataname=DAILY.assign(signal=np.arange(150)))

    def make_doubled_volume_feed(base):
        class Doubled(base):
            def _load(self):
                if loaded := super()._load():
                    self.lines.volume[0] = 2 * DAILY.volume.iloc[self._idx]
                return loaded

        return Doubled(dataname=DAILY)

    assert_matches_backtrader(make_signal_feed, **mode)
    assert_matches_backtrader(make_doubled_volume_feed, **mode)


@pytest.mark.parametrize("method", ["resampledata", "replaydata", "both", "filter"])
def test_resampling_replaying_and_filters_match_backtrader(method):
    def add_feed(cerebro, feed):
        if method == "filter":
            feed.addfilter(bt.filters.HeikinAshi)
        if method in ("both", "filter"):
            cerebro.adddata(feed)
        if method != "filter":
            getattr(cerebro, method, cerebro.resampledata)(feed, timeframe=bt.TimeFrame.Weeks)

    assert_matches_backtrader(lambda base: base(dataname=DAILY), add_feed)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (DAILY.reset_index(drop=True), "needs a date on every row"),
        (DAILY.set_axis(DAILY.index.astype(str)), "pd.to_datetime"),
        (DAILY.assign(close="n/a"), "'close' has non-numeric values"),
    ],
)
def test_invalid_frame_raises_data_error(frame, message):
    cerebro = bt.Cerebro()
    cerebro.adddata(PandasData(dataname=frame))
    with pytest.raises(DataError, match=message):
        cerebro.run()
