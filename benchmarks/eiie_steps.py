"""Gradient steps of `eiie` against the same network, batch and loss in PyTorch on the CPU.

The job has 20 assets with closes, highs and lows, a window of 50, batches of 109 bars and 25 bp.
Both sides use float32 and Adam. PyTorch gets its windows precomputed, and the faster of one thread
and all threads. The two gradients must agree before anything is timed.
"""

import os
import sys
from importlib.util import find_spec

import numpy as np
from timing import generate_closes, measure_best_time, print_header, print_row
lazy import torch

from btfolio.core.arrays import as_read_only
from btfolio.strategies.eiie.agent import BATCH_BARS, Agent
from btfolio.strategies.eiie.network import Layers
from btfolio.strategies.eiie.objective import Batch, Episode, compute_gradient

ASSET_COUNT, BAR_COUNT, WINDOW, RATE, LEARNING_RATE = 20, 2520, 50, 0.0025, 2.8e-4
STEP_COUNT = 300
FIRST_ROW, STOP_ROW = WINDOW - 1, BAR_COUNT - 1


def build_episode() -> Episode:
    closes = as_read_only(generate_closes(ASSET_COUNT, BAR_COUNT).to_numpy())
    ranges = 1 + np.random.default_rng(0).uniform(0, 0.02, (2, *closes.shape))
    return Episode(
        (closes, as_read_only(closes * ranges[0]), as_read_only(closes / ranges[1])),
        closes,
        as_read_only(np.ones(BAR_COUNT)),
        np.ones(closes.shape, bool),
        np.full(closes.shape, 1 / (ASSET_COUNT + 1), np.float32),
        np.full((2, ASSET_COUNT), RATE),
        input_scale=10.0,
        reward_delay=0,
    )


class TorchAgent:
    def __init__(self, layers: Layers, episode: Episode) -> None:
        self.parameters = [torch.tensor(layer, requires_grad=True) for layer in layers[1:]]
        self.optimizer = torch.optim.Adam(self.parameters, LEARNING_RATE, fused=True)
        prices = torch.tensor(np.stack(episode.features, axis=1))
        windows = prices.unfold(0, WINDOW, 1) / prices[FIRST_ROW:, :1, :, None]
        self.inputs = (episode.input_scale * (windows - 1)).float().contiguous()
        self.relatives = torch.nn.functional.pad(prices[1:, 0] / prices[:-1, 0], (0, 1), value=1)
        self.relatives, self.memory = self.relatives.float(), torch.tensor(episode.weights)

    def write_gradient(self, row: int) -> None:
        filters, filter_biases, hidden, hidden_biases, output = self.parameters
        inputs = self.inputs[row - FIRST_ROW : row - FIRST_ROW + BATCH_BARS]
        filtered = torch.conv2d(inputs, filters[:, :, None], filter_biases).relu()
        dense_weights = hidden.permute(1, 2, 0).flatten(1)
        units = (filtered.transpose(1, 2).flatten(2) @ dense_weights.T + hidden_biases).relu()
        previous_weights = self.memory[row - 1 : row - 1 + BATCH_BARS].clone()
        scores = units @ output[:-3] + output[-3] * previous_weights + output[-2]
        portfolios = torch.cat([scores, output[-1].expand(BATCH_BARS, 1)], 1).softmax(1)
        values = portfolios * self.relatives[row : row + BATCH_BARS]
        growths = values.sum(1, keepdim=True)
        costs = RATE * (portfolios[1:] - (values / growths)[:-1])[:, :-1].abs().sum(1)
        self.optimizer.zero_grad()
        (-(growths.log().sum() + (-costs).log1p().sum()) / BATCH_BARS).backward()
        self.memory[row : row + BATCH_BARS] = portfolios[:, :-1].detach()

    def take_steps(self) -> None:
        for row in np.random.default_rng(0).integers(FIRST_ROW, STOP_ROW - BATCH_BARS, STEP_COUNT):
            self.write_gradient(row)
            self.optimizer.step()


def main() -> None:
    if not find_spec("torch"):
        print("This benchmark requires PyTorch: pip install torch", file=sys.stderr)
        return
    episode, agent = build_episode(), Agent(3, WINDOW, ASSET_COUNT, LEARNING_RATE, seed=0)

    def train_agent() -> None:
        for _ in range(STEP_COUNT):
            agent.take_step(episode, FIRST_ROW, STOP_ROW)

    train_agent()
    peer, row = TorchAgent(agent.layers, episode), BAR_COUNT // 2
    gradient = Layers.from_vector(np.zeros_like(agent.layers.vector), 3, WINDOW)
    batch = Batch.from_shape(3, WINDOW, BATCH_BARS, ASSET_COUNT)
    compute_gradient(agent.layers, episode, batch, row, BATCH_BARS, gradient)
    peer.write_gradient(row)
    expected = np.concatenate([parameter.grad.numpy().ravel() for parameter in peer.parameters])
    error = np.linalg.norm(gradient.vector - expected) / np.linalg.norm(expected)
    assert error < 1e-3, f"The gradients differ by {error:.2g} of their norm."

    seconds = measure_best_time(train_agent, 10)
    peer_times = []
    for thread_count in {1, os.process_cpu_count() or 1}:
        torch.set_num_threads(thread_count)
        peer_times.append(measure_best_time(peer.take_steps, time_budget=10))
    print_header("`eiie`, steps a second", "PyTorch", "Ratio", "Relative error of the gradient")
    print_row(
        f"{STEP_COUNT / seconds:,.0f}",
        f"{STEP_COUNT / min(peer_times):,.0f}",
        f"{min(peer_times) / seconds:.1f}x",
        f"{error:.1g}",
    )


if __name__ == "__main__":
    main()
