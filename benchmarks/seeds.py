"""1,000 seeds of q-learning on Walmart, trained and traded, against loops in plain Python.

One peer keeps Q in a NumPy array, as research code does; the other is tuned, on lists alone. Both
get their states and random numbers precomputed, run a sample of the seeds, and must reach the same
wealth. Our time is that of the whole call, with the prices and the compiled code already loaded.
"""

from functools import partial

import numpy as np
from timing import measure_best_time

from btfolio.feeds import load_prices
from btfolio.research.seeds import run_seeds

SEED_COUNT, PEER_SEED_COUNT, REPEAT_COUNT = 1000, 20, 10
WEIGHTS = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]
ETA = 0.1

Step = tuple[int, int, float, float]
"""A state, the next state, and the stock's and the bond's return between them."""
Phase = tuple[list[Step], list[float], float]
"""Steps, a draw for each, and epsilon."""


def run_with_array(phases: list[Phase]) -> float:
    q = np.zeros((81, 6))
    for steps, draws, epsilon in phases:
        wealth = 1.0
        for (state, next_state, stock, bond), draw in zip(steps, draws, strict=False):
            action = int(draw / epsilon * 6) if draw < epsilon else int(np.argmax(q[state]))
            reward = WEIGHTS[action] * stock + (1 - WEIGHTS[action]) * bond
            q[state, action] = (1 - ETA) * q[state, action] + ETA * (reward + np.max(q[next_state]))
            wealth *= 1 + reward
    return wealth


def run_with_lists(phases: list[Phase]) -> float:
    q = [[0.0] * 6 for _ in range(81)]
    for steps, draws, epsilon in phases:
        wealth = 1.0
        for (state, next_state, stock, bond), draw in zip(steps, draws, strict=False):
            row = q[state]
            action = int(draw / epsilon * 6) if draw < epsilon else row.index(max(row))
            reward = WEIGHTS[action] * stock + (1 - WEIGHTS[action]) * bond
            row[action] = (1 - ETA) * row[action] + ETA * (reward + max(q[next_state]))
            wealth *= 1 + reward
    return wealth


def build_walmart_phases(seed_count: int) -> list[list[Phase]]:
    """Build the training and the trading phase for each of `seed_count` seeds."""
    close = load_prices("wmt").with_bond().close
    stock, bond = (close / close.shift() - 1).dropna().to_numpy().T
    training_count = int((close.index[1:] < "2009").sum())
    digits = np.searchsorted(np.quantile(stock[:training_count], [1 / 3, 2 / 3]), stock)
    states = np.convolve(digits, [1, 3, 9, 27], "valid").tolist()
    steps = list(zip(states, states[1:], stock[4:].tolist(), bond[4:].tolist(), strict=False))
    training, trading = steps[: training_count - 4], steps[training_count - 4 :]
    return [
        [
            (training, rng.random(len(training) + 1).tolist(), 0.4),
            (trading, rng.random(len(trading)).tolist(), 0.01),
        ]
        for rng in map(np.random.default_rng, range(seed_count))
    ]


def main() -> None:
    run_btfolio = partial(run_seeds, "q-learning", load_prices("wmt"), seeds=SEED_COUNT)
    expected = run_btfolio()["wealth"].iloc[:PEER_SEED_COUNT]
    parallel_seconds, serial_seconds = (
        measure_best_time(run_btfolio, REPEAT_COUNT),
        measure_best_time(partial(run_btfolio, workers=1), REPEAT_COUNT),
    )
    print(
        f"{SEED_COUNT:,} seeds, best of {REPEAT_COUNT}: {parallel_seconds:.3f} s, "
        f"or {serial_seconds:.3f} s on one core"
    )
    sample = build_walmart_phases(PEER_SEED_COUNT)
    for name, peer in {"a NumPy table": run_with_array, "lists": run_with_lists}.items():
        np.testing.assert_allclose(list(map(peer, sample)), expected, rtol=1e-9)
        seconds = (
            measure_best_time(lambda peer=peer: list(map(peer, sample)), REPEAT_COUNT)
            * SEED_COUNT
            / PEER_SEED_COUNT
        )
        print(
            f"Python loop on {name}: {seconds:.1f} s "
            f"(scaled from {PEER_SEED_COUNT} seeds); btfolio is "
            f"{seconds / parallel_seconds:.0f}x faster, "
            f"or {seconds / serial_seconds:.0f}x on one core"
        )


if __name__ == "__main__":
    main()
