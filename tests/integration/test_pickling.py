"""Results and studies round-trip through pickle."""

import pickle

import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    make_ragged_prices,
    make_random_prices,
)

from btfolio.brokers import ProportionalCommission
from btfolio.research import backtest, compare, walk_forward
from btfolio.strategies import CWMR

parametrize_paths = pytest.mark.parametrize("path", ENGINE_OPTIONS)


class SmoothedCWMR(CWMR):
    def decide(self, prices, context):
        return (super().decide(prices) + context.weights) / 2


@parametrize_paths
@pytest.mark.parametrize("strategy", ["cwmr", "tco", "market", SmoothedCWMR])
def test_result_round_trips_through_pickle(path, strategy):
    result = backtest(strategy, make_ragged_prices(opens=True), cost_bps=5, **path)
    restored = pickle.loads(pickle.dumps(result))
    assert restored.summary() == result.summary()
    pd.testing.assert_frame_equal(restored.trades, result.trades)
    assert type(restored.rule) is type(result.rule)


def test_studies_and_learners_round_trip_through_pickle():
    prices = make_random_prices(1, 240)
    learner = backtest("q-learning", prices, commission=ProportionalCommission(bps=5))
    restored = pickle.loads(pickle.dumps(learner))
    np.testing.assert_array_equal(restored.rule.agent.values, learner.rule.agent.values)
    table = compare("crp,cwmr", prices)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)).equity, table.equity)
    walk = walk_forward("cwmr", make_random_prices(3, 100), {"eps": [0, -1]}, train=30, test=30)
    assert pickle.loads(pickle.dumps(walk)).result.summary() == walk.result.summary()
