"""Maximum likelihood for x ~ N(b, W Wᵀ + diag ψ), with blanks marginalised by EM."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.linear import linear_posterior
from ..ppl_models.rotations import orthomax
from .isolation import threads
from .progress import seconds_left

MOST_PASSES = 500
TOLERANCE = 1e-9  # nats per row and column


@dataclass(frozen=True)
class Factors:
    mean: Tensor
    loadings: Tensor  # (columns, factors), strongest first
    noise: Tensor  # variances
    history: tuple[float, ...] = ()  # mean log-likelihood after each pass
    converged: bool = False


@dataclass(frozen=True)
class Moments:
    """Of the complete rows, expected given the observed cells."""

    mean: Tensor
    covariance: Tensor
    log_likelihood: float  # per row, under the factors that gave the expectation


def expect(batches: Iterable[Batch], factors: Factors) -> Moments:
    """The E-step: each blank becomes its conditional mean, and brings its conditional variance."""
    loadings, noise = factors.loadings, factors.noise
    total, first, second, score = 0.0, torch.zeros_like(noise), noise.diag() * 0, 0.0
    for batch in batches:
        seen, counts = batch.observed, batch.counts
        residual = (batch.values - factors.mean) * seen
        z, covariance = linear_posterior(loadings, noise, residual, batch.mask)
        guess = z @ loadings.T
        cells = ((residual - guess).square() / noise + (2 * math.pi * noise).log()) * seen
        score += float(counts @ (covariance.logdet() - z.square().sum(1) - cells.sum(1))) / 2
        filled = torch.where(seen, residual, guess)
        total, first = total + float(counts.sum()), first + counts @ filled
        second += filled.T @ (counts[:, None] * filled)
        if batch.mask is not None:
            spread = loadings @ torch.linalg.cholesky(covariance)
            spread = spread * (~seen * counts.sqrt()[:, None])[..., None]
            second += torch.einsum("ndk,nek->de", spread, spread)
            second += (noise * (counts @ (~seen).to(noise))).diag()
    shift = first / total
    return Moments(factors.mean + shift, second / total - shift.outer(shift), score / total)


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
    batches: Iterable[Batch], moments: Moments, k: int, floor: Tensor, ratios: Tensor | None
) -> Factors:
    """Fit `k` factors, from `moments` of the rows. Without blanks, one M-step is the whole fit."""
    variances = moments.covariance.diagonal()
    random = torch.randn(len(floor), k).to(floor)
    # The share of each column that the others cannot predict is the usual start; a second, equal
    # share for all finds the better optimum where one column nearly repeats another.
    unexplained = 1 / torch.linalg.inv(moments.covariance + floor.diag()).diagonal()
    starts = [Factors(moments.mean, random, noise) for noise in (unexplained, variances / 2)]
    factors = max((maximise(moments, s, floor, ratios) for s in starts), key=lambda f: f.history)
    if all(batch.mask is None for batch in batches):
        return replace(factors, converged=True)
    history: list[float] = []
    while True:
        moments = expect(batches, factors)
        history.append(moments.log_likelihood)
        converged = len(history) > 1 and history[-1] - history[-2] < TOLERANCE * len(floor)
        if converged or len(history) == MOST_PASSES or seconds_left() < 0:
            return replace(factors, history=tuple(history), converged=converged)
        factors = maximise(moments, factors, floor, ratios)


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
