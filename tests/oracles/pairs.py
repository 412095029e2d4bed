"""Small untrained model and guide pairs, assembled from the parts."""

import torch

from statenc.ppl_models.data import Batch, Feature
from statenc.ppl_models.decoders import Blocks, Decoder
from statenc.ppl_models.encoders import Encoder, Inputs
from statenc.ppl_models.guides import GUIDES
from statenc.ppl_models.likelihoods import USUAL
from statenc.ppl_models.networks import MLP
from statenc.ppl_models.priors import StandardNormal
from statenc.ppl_models.story import Model

MIXED = [Feature(), Feature("categorical", 3), Feature("binary", 2), Feature(), Feature("count")]


def pair(guide="mean-field", latent=2, features=MIXED, seed=0):
    torch.manual_seed(seed)
    blocks = Blocks(features, USUAL)
    model = Model(StandardNormal(latent), Decoder(MLP(latent, sum(blocks.outputs), [8]), blocks))
    inputs = Inputs(blocks, flags=True)
    guide = GUIDES.get(guide, guide)(latent, lambda n: Encoder(inputs, MLP(inputs.size, n, [8])))
    with torch.no_grad():  # some parts start at zero, where a fault would not show
        for parameter in guide.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model, guide


@torch.no_grad()
def mixed_rows(model, n):
    """Rows with blanks and weights."""
    values = model(n=n)
    mask = torch.rand_like(values) > 0.2
    return Batch(values * mask, mask, 0.5 + torch.rand(n))
