"""Refuses, before any training, users' parts under which the scores would be wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from .adapters import Unconstrained, support_of
from .decoders import Decoder
from .errors import InputError
from .likelihoods import Likelihood, is_built_in
from .story import Model, Posterior

DRAWS = 256
FAR = 50  # standard deviations
ONE_LAYER = (
    "A guide answers for z alone, so return the marginal law of z, such as a StudentT, a "
    "MixtureSameFamily or a zuko flow."
)


@contextmanager
def _trying(what: str) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except InputError:
        raise
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what}: {str(error) or type(error).__name__}") from error


def check_guide_shape(guide: Posterior, example: Tensor, latent: int) -> None:
    """Refuse a guide that is no density over the model's z."""
    with _trying(f"The guide fails on rows of shape {tuple(example.shape)}"):
        q = guide.posterior(example)
    if isinstance(q, dist.Delta):
        raise InputError("A point-mass guide gives no bound on log p(x); use an Autoencoder.")
    if (q.batch_shape, q.event_shape) != ((len(example),), (latent,)):
        raise InputError(
            f"For {len(example)} rows the guide has batch shape {tuple(q.batch_shape)} and event "
            f"shape {tuple(q.event_shape)}, but the model needs ({len(example)},) and ({latent},); "
            "check its size, and `.to_event(1)`."
        )


def check_prior(prior: nn.Module) -> None:
    """Refuse a prior that is not one fixed, proper distribution."""
    with _trying("The prior cannot be drawn from and scored"):
        _refuse_hidden_sites(prior)
        law = prior()
        z = law.sample((DRAWS,))
        density = law.log_prob(z)
        if not torch.allclose(density, prior().log_prob(z), equal_nan=True):
            raise InputError(f"The prior is another distribution at each call. {ONE_LAYER}")
        if support_of(law).is_discrete:
            return
        signs = z.new_tensor([[-1], [1]])
        far = law.log_prob(z.mean(0) + FAR * z.std(0) * signs)
    if not (far < density.min() - 1).all():
        raise InputError(
            "The prior's density does not fall away from its draws, so it does not integrate to 1 "
            "over its `support`; use a continuous distribution that states where its values lie."
        )


def _refuse_hidden_sites(prior: nn.Module) -> None:
    trace = poutine.trace(prior).get_trace()
    for name in trace.stochastic_nodes + trace.observation_nodes:
        raise InputError(f"The prior samples a site of its own, {name!r}. {ONE_LAYER}")
    held = set(prior.parameters())
    for name in trace.param_nodes:
        value = trace.nodes[name]["value"]
        if getattr(value, "unconstrained", lambda v=value: v)() not in held:
            raise InputError(
                f"The prior's pyro.param {name!r} would never be trained; "
                "make it an nn.Parameter of a subclass of statenc.Prior."
            )


def check_guide(model: Model, guide: Posterior, x: Tensor) -> None:
    """Refuse a guide that leaves the prior's support, or lets the rows `x` sway one another."""
    with _trying(f"The guide fails on rows of shape {tuple(x.shape)}"):
        prior, q = model.prior(), guide.posterior(x)
        z = q.sample((DRAWS,))
        _refuse_other_support(prior, q, z)
        together, alone = q.log_prob(z)[:, :2], guide.posterior(x[:2]).log_prob(z[:, :2])
    if (together - alone).abs().median() > 1e-3 * (1 + together.abs().median()):
        raise InputError(
            "The guide's answer for a row changes with the other rows, or from call to call. If "
            "it has batch normalisation or dropout, pass it as an nn.Module or a method of one."
        )


def _refuse_other_support(prior: Any, q: Any, z: Tensor) -> None:
    discrete = support_of(prior).is_discrete
    if discrete and not support_of(q).is_discrete:
        raise InputError(
            "The prior is on discrete values, but the guide draws real numbers; pass a guide that "
            "returns a discrete distribution too, or use prior='mixture' for clusters."
        )
    if support_of(q).is_discrete and not discrete:
        raise InputError(
            "The guide draws discrete values, which gives no bound on log p(x) under a continuous "
            "prior; pass a prior on the same values, or a continuous guide."
        )
    if isinstance(q, Unconstrained):
        prior, q, z = prior.constrained, q.constrained, q.constrained.sample((DRAWS,))
    # A few draws may round to just outside.
    if support_of(prior).check(z).float().mean() < 0.99:
        raise InputError(
            f"The guide draws values in {support_of(q)}, but the prior's are in "
            f"{support_of(prior)}; make the two agree."
        )


def check_decoder(decoder: Decoder, latent: int) -> None:
    """Refuse outputs that a built-in likelihood would misread, and counts that ignore a size."""
    blocks = decoder.blocks
    with _trying("The decoder or its likelihood fails"):
        outputs = decoder.network(10 * torch.randn(DRAWS, latent, device=blocks.order.device))
        for part, h in blocks.each(outputs.split(blocks.outputs, -1)):
            if is_built_in(part) and h.shape[1] >= 8 and 0 < h.min() < h.max() <= 1:
                raise InputError(
                    "The decoder's outputs all lie between 0 and 1, but the likelihood reads them "
                    "as logits or other unbounded numbers; end the decoder with a linear layer."
                )
            if part.sized and not is_built_in(part):
                _refuse_unscaled_mean(part, torch.full_like(h[:1], 3))


def _refuse_unscaled_mean(part: Any, h: Tensor) -> None:
    if type(part).at_size is not Likelihood.at_size:
        return
    single, double = (part.at_size(h, h.new_full((1, 1), size)).mean for size in (1, 2))
    if not torch.allclose(double, 2 * single, rtol=0.05):
        raise InputError(
            f"The mean of {type(part).__name__} must grow with a row's size; make its first "
            "outputs the logarithms of the means, or write its method at_size(h, size)."
        )
