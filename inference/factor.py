"""Maximum likelihood for x ~ N(b, W Wᵀ + diag ψ), with blanks marginalised by EM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.likelihoods import column_means
from ..ppl_models.linear import linear_posterior
from ..ppl_models.matrices import log_det
from ..ppl_models.rotations import orthomax
from .datasets import Dataset
from .isolation import threads

MOST_PASSES = 500
TOLERANCE = 1e-9  # nats per row and column


@dataclass(frozen=True)
class Factors:
    mean: Tensor
    loadings: Tensor  # (columns, factors), strongest first
    noise: Tensor  # variances
    history: Sequence[float] = ()  # mean log-likelihood after each pass
    converged: bool = False


@dataclass(frozen=True)
class Moments:
    """Of the complete rows, expected given the observed cells."""

    mean: Tensor
    covariance: Tensor
    log_likelihood: float  # per row, under the factors that gave the expectation


def expect(data: Dataset, factors: Factors) -> Moments:
    """The E-step: each blank becomes its conditional mean, and brings its conditional variance."""
    loadings, noise = factors.loadings, factors.noise

    def sums(batch: Batch) -> list[Tensor]:
        seen, counts = batch.observed, batch.counts
        mask = None if seen.all() else seen
        residual = (batch.values - factors.mean) * seen
        z, covariance = linear_posterior(loadings, noise, residual, mask)
        guess = z @ loadings.T
        cells = ((residual - guess).square() / noise + (2 * math.pi * noise).log()) * seen
        score = counts @ (log_det(covariance) - z.square().sum(1) - cells.sum(1)) / 2
        filled = torch.where(seen, residual, guess)
        second = filled.T @ (counts[:, None] * filled)
        if mask is not None:
            spread = loadings @ torch.linalg.cholesky(covariance)
            spread = spread * (~seen * counts.sqrt()[:, None])[..., None]
            second += torch.einsum("ndk,nek->de", spread, spread)
            second += (noise * (counts @ (~seen).to(noise))).diag()
        return [counts @ filled, second, score]

    shift, second, score = (total / data.weight for total in data.total(sums))
    return Moments(factors.mean + shift, second - shift.outer(shift), float(score))


def unrelated(data: Dataset) -> tuple[Tensor, Tensor, bool]:
    """Each column's mean and variance, and whether any cell is blank."""
    # Squares about the sample's means do not cancel, wherever the columns lie.
    near = column_means(data.sample.values, data.sample.counts[:, None] * data.sample.observed)

    def sums(batch: Batch) -> list[Tensor]:
        seen = batch.observed.to(near)
        x = (batch.values - near) * seen
        return [batch.counts @ cells for cells in (seen, x, x.square())] + [(1 - seen).sum()]

    seen, first, second, blanks = data.total(sums)
    shift, square = first / seen.clamp_min(1e-12), second / seen.clamp_min(1e-12)
    return near + shift, (square - shift.square()).relu(), bool(blanks)


def maximise(moments: Moments, start: Factors, floor: Tensor, ratios: Tensor | None) -> Factors:
    """The M-step. Given ψ the best W is an eigenproblem, which leaves a search over log ψ.

    ψ stays above `floor`. With `ratios`, ψ is one number times those.
    """
    covariance, (columns, k) = moments.covariance, start.loadings.shape
    extra = torch.randn(columns, min(columns, 2 * k + 16) - k).to(covariance)
    span, best = torch.cat([start.loadings, extra], 1), (math.inf, start)

    def cost(free: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal span, best
        wanted = torch.from_numpy(free).to(floor).exp() * (1 if ratios is None else ratios)
        noise = wanted.maximum(floor)
        sd = noise.sqrt()[:, None]
        whitened = covariance / sd / sd.T
        values, vectors = _leading_eigenpairs(whitened, span / sd)
        span, signal = vectors * sd, (values[:k] - 1).relu()
        fit = noise.log().sum() + whitened.trace() + (signal.log1p() - signal).sum()
        value = float(fit + columns * math.log(2 * math.pi)) / 2
        if value < best[0]:
            best = value, Factors(moments.mean, span[:, :k] * signal.sqrt(), noise, (-value,))
        slope = (1 - whitened.diagonal() + vectors[:, :k].square() @ signal) / 2
        slope = slope if ratios is None else (slope * (wanted >= floor)).sum(0, keepdim=True)
        return value, slope.cpu().numpy()

    low, high, first = floor, covariance.diagonal().maximum(floor), start.noise
    if ratios is not None:
        low, high, first = (low / ratios).min(), (high / ratios).max(), (first / ratios).min()
    limits = torch.stack([low, high, first.clamp(low, high)], -1).view(-1, 3).log().cpu().numpy()
    options = {"ftol": 1e-11, "gtol": 1e-6, "maxiter": 200}
    # SciPy's idle threads would spin against torch's.
    with threadpool_limits(1, "blas"), threads(columns**2 * k):
        minimize(cost, limits[:, 2], jac=True, bounds=limits[:, :2], options=options)
    return best[1]


def _leading_eigenpairs(matrix: Tensor, near: Tensor) -> tuple[Tensor, Tensor]:
    """By subspace iteration from the span of `near`, which the previous call left close."""
    basis = torch.linalg.qr(near).Q
    for _ in range(3 if near.shape[1] < len(matrix) else 0):
        basis = torch.linalg.qr(matrix @ basis).Q
    values, vectors = torch.linalg.eigh(basis.T @ matrix @ basis)
    return values.flip(0), (basis @ vectors).flip(1)


def fit_factors(
    data: Dataset, moments: Moments, k: int, floor: Tensor, ratios: Tensor | None
) -> Factors:
    """Fit `k` factors, from `moments` of the rows. Without blanks, one M-step is the whole fit."""

    def first() -> dict[str, Any]:
        variances = moments.covariance.diagonal()
        random = torch.randn(len(floor), k).to(floor)
        # The share of each column that the others cannot predict is the usual start; a second,
        # equal share for all finds the better optimum where one column nearly repeats another.
        unexplained = 1 / torch.linalg.inv(moments.covariance + floor.diag()).diagonal()
        starts = [Factors(moments.mean, random, noise) for noise in (unexplained, variances / 2)]
        best = max(
            (maximise(moments, s, floor, ratios) for s in starts), key=lambda f: f.history[0]
        )
        return vars(replace(best, history=()) if data.blanks else replace(best, converged=True))

    def state() -> dict[str, Any]:
        return vars(factors)

    factors = Factors(**data.job.begin(first))
    while not factors.converged and len(factors.history) < MOST_PASSES:
        expected = expect(data, factors)
        late, history = data.job.pause(state), (*factors.history, expected.log_likelihood)
        converged = len(history) > 1 and history[-1] - history[-2] < TOLERANCE * len(floor)
        if not (converged or late or len(history) == MOST_PASSES):
            data.job.reseed(len(history))
            factors = maximise(expected, factors, floor, ratios)
        factors = replace(factors, history=history, converged=converged)
        if late:
            break
    data.job.finish(state)
    return factors


def oriented(factors: Factors, gamma: float | None) -> Factors:
    """Rotate by the orthomax criterion `gamma`, and make each factor's largest loading positive.

    Both are judged on standardised loadings, so neither depends on the columns' units.
    """
    loadings = factors.loadings
    if not loadings.numel():
        return factors
    sd = (loadings.square().sum(1) + factors.noise).sqrt()[:, None]
    if gamma is not None:
        loadings = loadings @ orthomax(loadings / sd, gamma)
    largest = loadings.gather(0, (loadings / sd).abs().argmax(0, keepdim=True))
    return replace(factors, loadings=loadings * largest.sign())
