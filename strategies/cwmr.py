"""Confidence Weighted Mean Reversion."""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from ..compiled import Flags, Floats, jit_inline, vector_kernel
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.parameters import FLAG, number, parameter, require_choice
from ..errors import SettingError
from .base import PortfolioStrategy
from .simplex import (
    RELATIVE_TIE_TOLERANCE,
    SolverLimits,
    copy,
    enforce_cap,
    get_solver_limits,
    project_to_simplex,
    uniform,
)

MACHINE_EPSILON = 2.0**-52


class CWMRRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        variant: Literal["var", "stdev"] = parameter("var", require_choice("var", "stdev"))
        form: Literal["paper", "journal"] = parameter("paper", require_choice("paper", "journal"))
        phi: float | None = parameter(None, number(at_least=0, at_most=1e6))
        confidence: float | None = parameter(None, number(at_least=0.5, below=1))
        eps: float | None = parameter(None, number(at_least=-1e6, at_most=1e6))
        sample: bool = parameter(False, FLAG)

    p: Parameters

    def check_parameters(self) -> None:
        if self.p.phi is not None and self.p.confidence is not None:
            raise SettingError(
                f"cwmr: give phi or confidence, not both (phi={self.p.phi}, "
                f"confidence={self.p.confidence}); each determines the other."
            )

    def prepare(self, market: Market) -> None:
        self.mean = uniform(market.size)
        self.variances = np.full(market.size, 1 / market.size**2)
        self._is_journal_form = self.p.form == "journal"
        self._eps = float(
            (0.5 if self._is_journal_form else -0.5) if self.p.eps is None else self.p.eps
        )
        self._phi = 2.0 if self.p.phi is None else float(self.p.phi)
        if self.p.confidence is not None:
            self._phi = NormalDist().inv_cdf(self.p.confidence)
        self._random = np.random.default_rng(self.config.seed) if self.p.sample else None

    def get_initial_weights(self, market: Market) -> Floats:
        weights = self.mean.copy()
        if self._random is not None:
            weights += np.sqrt(self.variances) * self._random.standard_normal(market.size)
            project_to_simplex(weights, get_solver_limits(self.config, market.bar.history))
        return weights

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if self._random is not None:
            self._random.standard_normal(out=weights)
        stdev, sample = self.p.variant == "stdev", self._random is not None
        _compute_weights(
            bars.relatives,
            self.mean,
            self.variances,
            self._phi,
            self._eps,
            stdev,
            self._is_journal_form,
            sample,
            get_solver_limits(self.config, bars.history),
            weights,
        )

    def resize(self, change: AssetChange) -> bool:
        self.mean, self.variances = change.reindex_weights(self.mean), change.carry(self.variances)
        if limits := get_solver_limits(self.config, change.market.bar.history):
            enforce_cap(self.mean, limits)
        return True


class CWMR(PortfolioStrategy):
    """Keeps a Gaussian over portfolios and moves it towards the last bar's losers.

    `phi` (default 2) or `confidence` sets the probability that the last bar's return is below `eps`
    (default -0.5 on the log return; 0.5 on the gross return with `form=journal`).

    Args:
        variant: "var" bounds the return's variance, and "stdev" its standard deviation.
        sample: Hold a draw from the Gaussian instead of its mean.
    """

    name = "cwmr"
    source = "Li, Hoi, Zhao and Gopalkrishnan, AISTATS 2011"
    rule_class = CWMRRule
    p: CWMRRule.Parameters


@vector_kernel
def _compute_weights(
    relatives: Floats,
    mean: Floats,
    variances: Floats,
    phi: float,
    eps: float,
    stdev: bool,
    journal: bool,
    sample: bool,
    limits: SolverLimits,
    weights: Floats,
) -> None:
    """Write each bar's target. If `sample`, `weights` holds standard normal draws on entry."""
    for t in range(len(relatives)):
        _update_distribution(relatives[t], mean, variances, phi, eps, stdev, journal, limits)
        if sample:
            for i in range(len(mean)):
                weights[t, i] = mean[i] + math.sqrt(variances[i]) * weights[t, i]
            project_to_simplex(weights[t], limits)
        else:
            copy(mean, weights[t])


@jit_inline
def _update_distribution(
    x: Floats,
    mean: Floats,
    variances: Floats,
    phi: float,
    eps: float,
    stdev: bool,
    journal: bool,
    limits: SolverLimits,
) -> None:
    """Apply one step of the paper's Figure 1, or of the journal form, which omits the logarithm."""
    asset_count = len(x)
    gross_return = return_variance = weighted_sum = trace = 0.0
    for i in range(asset_count):
        gross_return += mean[i] * x[i]
        return_variance += variances[i] * x[i] * x[i]
        weighted_sum += variances[i] * x[i]
        trace += variances[i]
    centre = weighted_sum / trace
    # The paper's form of this sum suffers catastrophic cancellation.
    dispersion = 0.0
    for i in range(asset_count):
        dispersion += variances[i] * (x[i] - centre) ** 2
    if (
        dispersion <= trace * (RELATIVE_TIE_TOLERANCE * centre) ** 2
    ):  # all price relatives are equal
        return

    unit = 1.0 if journal else gross_return
    margin = eps - (gross_return if journal else math.log(gross_return))
    step = _solve_multiplier(dispersion / unit**2, return_variance, margin, phi, stdev)
    if stdev:
        scaled_step = step * phi * return_variance
        gain = (
            step
            * phi
            * (scaled_step + math.sqrt(scaled_step * scaled_step + 4 * return_variance))
            / (2 * return_variance)
        )
    else:
        gain = 2 * step * phi

    trace = 0.0
    mean_step = step / unit
    for i in range(asset_count):
        mean[i] -= mean_step * variances[i] * (x[i] - centre)
        variances[i] /= 1 + gain * variances[i] * x[i] * x[i]
        trace += variances[i]
    project_to_simplex(mean, limits)

    if journal and stdev:
        determinant = 1.0
        for i in range(asset_count):
            determinant *= variances[i]
        if determinant <= MACHINE_EPSILON:
            for i in range(asset_count):
                variances[i] += MACHINE_EPSILON
            trace += asset_count * MACHINE_EPSILON
    scale = 1 / (trace * (asset_count if journal else asset_count * asset_count))
    for i in range(asset_count):
        variances[i] *= scale


@jit_inline
def _solve_multiplier(
    dispersion: float, return_variance: float, margin: float, phi: float, stdev: bool
) -> float:
    """Return the Lagrange multiplier: the larger root of a quadratic, or 0."""
    if stdev:
        a = dispersion * (dispersion + phi * phi * return_variance)
        b = margin * (2 * dispersion + phi * phi * return_variance)
        c = margin * margin - phi * phi * return_variance
    else:
        a = 2 * phi * return_variance * dispersion
        b = 2 * phi * return_variance * margin + dispersion
        c = margin - phi * return_variance
    if a == 0:
        return max(0.0, -c / b) if b != 0 else 0.0
    root = math.sqrt(max(b * b - 4 * a * c, 0.0))
    return max(0.0, (root - b) / (2 * a) if b <= 0 else -2 * c / (root + b))
