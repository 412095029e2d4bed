"""Start a VAE or an autoencoder as probabilistic PCA, so that training only adds the curvature."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..ppl_models.data import Batch
from ..ppl_models.guides import Guide
from ..ppl_models.likelihoods import FixedGaussian, Gaussian, column_means
from ..ppl_models.networks import MLP, ShortcutMLP
from ..ppl_models.story import Model

LEAST_NOISE = 0.02  # of the mean variance; a sharper start leaves the first steps no room


@torch.no_grad()
def start_linear(model: Model, guide: nn.Module, rows: Batch) -> None:
    """Set both perceptrons for the Gaussian columns. A pair that has none is left as it is."""
    decoder: Any = model.decoder
    if not isinstance(guide, Guide) or decoder.link:
        return
    blocks, inputs = decoder.blocks, guide.encoder.inputs
    encoding: Any = guide.encoder.network
    decoding = decoder.network
    outputs = torch.arange(sum(blocks.outputs), device=blocks.order.device).split(blocks.outputs)
    found = blocks.each(blocks.order.split(blocks.columns), outputs)
    gaussians = [block for block in found if isinstance(block[0], FixedGaussian)]
    if not gaussians or not all(type(n) in (MLP, ShortcutMLP) for n in (encoding, decoding)):
        return
    part, columns, means = gaussians[0]
    chosen = torch.isin(inputs.source, columns).nonzero()[:, 0]
    cells = inputs(rows.values, rows.mask)
    x = cells[:, chosen] / inputs.gain
    weighted = x * (rows.counts / rows.counts.sum()).sqrt()[:, None]
    _, singular, axes = torch.linalg.svd(weighted, False)
    variances = singular.square()
    # The other columns keep their share of the latent dimensions.
    k = min(guide.latent * len(columns) // len(blocks.order), len(variances) - 1)
    if k < 1 or (spread := guide.describe(variances.new_ones(guide.latent))) is None:
        return
    k = _worthwhile(variances, k, *x.shape) if isinstance(part, Gaussian) else k
    noise = (variances[k:].sum() / (len(columns) - k)).maximum(LEAST_NOISE * x.square().mean())
    signal = (variances[:k] - noise).relu()
    sd = torch.ones_like(spread[: guide.latent])
    sd[:k] = (noise / (signal + noise)).sqrt()
    encoding.head.bias.copy_(guide.describe(sd))

    to_code = x.new_zeros(len(spread), inputs.size)
    to_code[:k, chosen] = axes[:k] * (signal.sqrt() / (signal + noise))[:, None] / inputs.gain
    to_row = x.new_zeros(sum(blocks.outputs), guide.latent)
    to_row[means[: len(columns)], :k] = axes[:k].T * signal.sqrt() / part.unit
    codes = cells @ to_code[: guide.latent].T
    encoding.imitate(to_code, cells)
    decoding.imitate(to_row, codes + sd * torch.randn_like(codes))
    if isinstance(part, Gaussian):  # the noise must also cover what the imitation misses
        guess = decoding(encoding(cells)[:, : guide.latent])[:, means[: len(columns)]] * part.unit
        errors = (guess - rows.values[:, columns]).square()
        missed = column_means(errors, rows.counts[:, None] * rows.observed[:, columns])
        part.set_sd(missed.maximum(noise).sqrt().maximum(1.1 * part.floor))


def _worthwhile(variances: Tensor, most: int, rows: int, columns: int) -> int:
    """The number of principal components that BIC supports."""
    k = torch.arange(1, most + 1, device=variances.device)
    noise = (variances.sum() - variances.cumsum(0)[:most]).clamp_min(1e-12) / (columns - k)
    deviance = rows * (
        variances[:most].clamp_min(1e-12).log().cumsum(0) + (columns - k) * noise.log()
    )
    return int(k[(deviance + math.log(rows) * k * (columns - (k - 1) / 2)).argmin()])
