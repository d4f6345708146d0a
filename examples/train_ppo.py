"""Train Stable-Baselines3's PPO, compare it on later bars, and step a paper account with it.

Requires `pip install 'btfolio[gymnasium]' stable-baselines3`, which also installs PyTorch.
"""

import argparse
import tempfile
from pathlib import Path

import backtrader as bt
import gymnasium
import torch
from stable_baselines3 import PPO

import btfolio.environments  # noqa: F401
from btfolio.brokers import ProportionalCommission
from btfolio.feeds import add_feeds, load_prices
from btfolio.paper import LocalBroker, account_status
from btfolio.research import compare
from btfolio.strategies import Policy

TRAINED_UNTIL, WINDOW, COST_BPS = "2017-12-31", 20, 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50_000, help="the number of training steps")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
torch.set_num_threads(1)

env = gymnasium.make(
    "btfolio/Portfolio-v0",
    prices="us20",
    end=TRAINED_UNTIL,
    window=WINDOW,
    cost_bps=COST_BPS,
    episode_length=252,
)
# PPO learns best from rewards of about 1, and a daily log return is about 0.01.
env = gymnasium.wrappers.TransformReward(env, lambda reward: 100 * reward)
model = PPO("MultiInputPolicy", env, seed=arguments.seed, device="cpu").learn(arguments.steps)

# Every strategy is measured from the policy's first decision, which follows its training bars.
params = dict(policy=model, window=WINDOW, trained_until=TRAINED_UNTIL)
table = compare([("policy", params), "cwmr", "crp"], "us20", cost_bps=COST_BPS, workers=1)
for row in table.rows:
    print(f"{row['strategy']:8} wealth {row['wealth']:.4f}, Sharpe ratio {row['sharpe']:.2f}")

with tempfile.TemporaryDirectory() as directory:
    account = Path(directory, "ppo.db")
    for date in ("2022-12-01", "2022-12-02", "2022-12-05"):
        cerebro = bt.Cerebro(stdstats=False)
        cerebro.broker = LocalBroker(account)
        cerebro.broker.addcommissioninfo(ProportionalCommission(bps=COST_BPS))
        add_feeds(cerebro, load_prices("us20", end=date))
        cerebro.addstrategy(Policy, **params)
        cerebro.run()
    for date, equity in account_status(account)["history"].items():
        print(f"paper account on {date}: {equity:,.2f}")
