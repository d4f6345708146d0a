"""Steps of the Gymnasium environments against RLPortfolio's: us20, a window of 50 and 25 bp.

Requires `pip install gymnasium rlportfolio`, which also installs PyTorch.
"""

import argparse
import contextlib
import io
import tempfile
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from rlportfolio.environment import PortfolioOptimizationEnv
from timing import measure_best_time, print_header, print_row

import btfolio.environments  # noqa: F401
from btfolio.feeds import load_prices

WINDOW, BPS, CASH, BAR_COUNT, ACCOUNT_COUNT = 50, 25, 100_000, 2520, 256


def make_peer(closes: pd.DataFrame, directory: str) -> PortfolioOptimizationEnv:
    """Return RLPortfolio's environment with one feature, so that both observe as many numbers."""
    table = closes.iloc[1:].rename_axis(index="date", columns="tic").stack().rename("close")
    with contextlib.redirect_stdout(io.StringIO()):
        return PortfolioOptimizationEnv(
            table.reset_index(),
            CASH,
            return_last_action=True,
            comission_fee_pct=BPS / 1e4,
            features=["close"],
            time_window=WINDOW,
            print_metrics=False,
            plot_graphs=False,
            cwd=directory,
        )


def run_actions(env: Any, actions: np.ndarray) -> Any:
    """Reset `env`, step it with each of `actions`, and return the sum of the rewards."""
    env.reset(seed=0)
    return sum(env.step(action)[1] for action in actions)


def measure_step_rate(env: Any, actions: np.ndarray, account_count: int = 1) -> float:
    run_actions(env, actions[:2])
    seconds = measure_best_time(lambda: run_actions(env, actions), max_runs=200, time_budget=5)
    return len(actions) * account_count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="the steps in each timed run")
    step_count = parser.parse_args().steps
    closes = load_prices("us20").close.iloc[-BAR_COUNT:].sort_index(axis=1)
    generator, asset_count = np.random.default_rng(0), closes.shape[1]
    with_cash = generator.dirichlet(np.ones(asset_count + 1), step_count).astype(np.float32)
    batches = generator.random((step_count, ACCOUNT_COUNT, asset_count), np.float32)
    options = {"prices": closes, "window": WINDOW, "cost_bps": BPS, "fill": "close", "cash": CASH}
    single = gymnasium.make("btfolio/Portfolio-v0", **options)
    vector = gymnasium.make_vec(
        "btfolio/Portfolio-v0", ACCOUNT_COUNT, episode_length=252, **options
    )
    with tempfile.TemporaryDirectory() as directory:
        peer = make_peer(closes, directory)
        peer_rate, peer_reward = measure_step_rate(peer, with_cash), run_actions(peer, with_cash)
    print_header("Environment", "Account steps a second", "Ratio")
    print_row("RLPortfolio", f"{peer_rate:,.0f}", "")
    for label, rate in (
        ("`gymnasium.make`", measure_step_rate(single, with_cash[:, 1:])),
        (
            f"`gymnasium.make_vec`, {ACCOUNT_COUNT}",
            measure_step_rate(vector, batches, ACCOUNT_COUNT),
        ),
    ):
        print_row(label, f"{rate:,.0f}", f"{rate / peer_rate:,.0f}x")
    # RLPortfolio takes the fee out of a purchase, which is a rate of c / (1 - c) on its value.
    commission = f"proportional:buy_bps={BPS / (1 - BPS / 1e4)},sell_bps={BPS}"
    matched = gymnasium.make(
        "btfolio/Portfolio-v0", **options | {"cost_bps": None, "commission": commission}
    )
    reward = run_actions(matched, with_cash[:, 1:])
    print(f"\nThe rewards sum to {reward:.5f}, and RLPortfolio's to {peer_reward:.5f}.")


if __name__ == "__main__":
    main()
