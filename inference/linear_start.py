"""Start a VAE or an autoencoder as probabilistic PCA, so that training only adds the curvature."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..ppl_models.data import Batch
from ..ppl_models.guides import Guide
from ..ppl_models.likelihoods import FixedGaussian, Gaussian
from ..ppl_models.networks import ShortcutMLP
from ..ppl_models.story import Model

MOST_ROWS = 5000
LEAST_NOISE = 0.02  # of the mean variance; a sharper start leaves the first steps no room


@torch.no_grad()
def start_linear(model: Model, guide: nn.Module, batch: Batch) -> None:
    """Set both shortcuts for the Gaussian columns. A pair that has none is left as it is."""
    decoder: Any = model.decoder
    if not isinstance(guide, Guide) or not isinstance(decoder.network, ShortcutMLP):
        return
    blocks, inputs, encoding = decoder.blocks, guide.encoder.inputs, guide.encoder.network
    weights = decoder.network.shortcut.weight.split(blocks.outputs)
    gaussians = [
        block
        for block in blocks.each(blocks.order.split(blocks.columns), weights)
        if isinstance(block[0], FixedGaussian)
    ]
    if not gaussians or not isinstance(encoding, ShortcutMLP):
        return
    part, columns, decoding = gaussians[0]
    rows = batch.take(torch.randperm(batch.n_rows)[:MOST_ROWS])
    chosen = torch.isin(inputs.source, columns).nonzero()[:, 0]
    x = inputs(rows.values, rows.mask)[:, chosen] / inputs.gain
    _, singular, axes = torch.linalg.svd(
        x * (rows.counts / rows.counts.sum()).sqrt()[:, None], False
    )
    variances = singular.square()
    # The other columns keep their share of the latent dimensions.
    k = min(guide.latent * len(columns) // len(blocks.order), len(variances) - 1)
    if k < 1 or (spread := guide.describe(variances.new_ones(guide.latent))) is None:
        return
    k = _worthwhile(variances, k, *x.shape) if isinstance(part, Gaussian) else k
    noise = (variances[k:].sum() / (len(columns) - k)).maximum(LEAST_NOISE * x.square().mean())
    signal = (variances[:k] - noise).relu()
    for network in (decoder.network, encoding):
        network.head.weight.mul_(0.1)
    decoding.mul_(0.1)[: len(columns), :k] = axes[:k].T * signal.sqrt() / part.unit
    if isinstance(part, Gaussian):
        part.set_sd(noise.sqrt().maximum(1.1 * part.floor))
    mean_map = axes[:k] * (signal.sqrt() / (signal + noise))[:, None] / inputs.gain
    encoding.shortcut.weight.mul_(0.1)[:k, chosen] = mean_map
    sd = torch.ones_like(spread[: guide.latent])
    sd[:k] = (noise / (signal + noise)).sqrt()
    encoding.head.bias.copy_(guide.describe(sd))  # type: ignore[arg-type]


def _worthwhile(variances: Tensor, most: int, rows: int, columns: int) -> int:
    """The number of principal components that BIC supports."""
    k = torch.arange(1, most + 1, device=variances.device)
    noise = (variances.sum() - variances.cumsum(0)[:most]).clamp_min(1e-12) / (columns - k)
    deviance = rows * (
        variances[:most].clamp_min(1e-12).log().cumsum(0) + (columns - k) * noise.log()
    )
    return int(k[(deviance + math.log(rows) * k * (columns - (k - 1) / 2)).argmin()])
