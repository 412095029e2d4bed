"""One VAE, trained by Adam at 1e-3 in each peer, and the evaluator that judges them all.

Both networks have one hidden layer with SiLU. The posterior is mean-field, with a softplus scale.
Cells are Gaussian if the weights hold a `log_sd` for each column, and otherwise Bernoulli.

A trainer imports its library and returns `train(x, weights, epochs)`, which is what is timed and
which returns the trained weights. The peers start from the same weights and take the speed that
their documentation offers: validation off, torch's fused Adam, and a jitted `scan` over each epoch.
"""

import logging
import os
import tempfile
from functools import partial
from importlib import import_module

import numpy as np

BATCH, RATE = 128, 1e-3
LAYERS = ["encoder", "posterior", "decoder", "cells"]


def first_weights(columns, hidden, latent, binary, seed=0):
    """Drawn as `torch.nn.Linear` draws them."""
    rng, weights = np.random.default_rng(seed), {} if binary else {"log_sd": np.zeros(columns)}
    sizes = [(hidden, columns), (2 * latent, hidden), (hidden, latent), (columns, hidden)]
    for name, (outputs, inputs) in zip(LAYERS, sizes, strict=True):
        weights[name] = rng.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)
        weights[f"{name}_bias"] = rng.uniform(-1, 1, outputs) / np.sqrt(inputs)
    return {name: value.astype(np.float32) for name, value in weights.items()}


class Networks:
    """The two networks, in terms of one library's operations."""

    def __init__(self, linear, silu, softplus):
        self.linear, self.silu, self.softplus = linear, silu, softplus

    def _two_layers(self, x, w, first, second):
        hidden = self.silu(self.linear(x, w[first], w[f"{first}_bias"]))
        return self.linear(hidden, w[second], w[f"{second}_bias"])

    def encode(self, w, x):
        h = self._two_layers(x, w, *LAYERS[:2])
        latent = h.shape[-1] // 2
        return h[..., :latent], self.softplus(h[..., latent:]) + 1e-6

    def decode(self, w, z):
        return self._two_layers(z, w, *LAYERS[2:])


def epochs_of(rows, epochs):
    """Each epoch's row numbers, as (steps, BATCH). The last batch is topped up, as ours is."""
    rng = np.random.default_rng(0)
    for _ in range(epochs):
        yield np.resize(rng.permutation(rows), (-(-rows // BATCH), BATCH))


def import_torch():
    """torch and its compiler's front end, which an optimiser would import on the clock."""
    import_module("torch._dynamo")
    torch = import_module("torch")
    torch.manual_seed(0)
    return torch


def torch_parts():
    """torch, the networks, and the conversions of weights to parameters and back."""
    torch = import_torch()
    f = torch.nn.functional

    def to_parameters(weights):
        return {name: torch.nn.Parameter(torch.tensor(value)) for name, value in weights.items()}

    def to_weights(parameters):
        return {name: value.numpy(force=True) for name, value in parameters.items()}

    return torch, Networks(f.linear, f.silu, f.softplus), to_parameters, to_weights


def torch_batches(torch, x, epochs):
    x = torch.from_numpy(x)
    for order in epochs_of(len(x), epochs):
        for rows in torch.from_numpy(order):
            yield x.index_select(0, rows)


def gaussian_loss(w, mean, x):
    """Minus the log-density of each cell, up to a constant."""
    return 0.5 * ((x - mean) / w["log_sd"].exp()).square() + w["log_sd"]


def plain_torch():
    torch, networks, to_parameters, to_weights = torch_parts()
    bernoulli_loss = partial(torch.nn.functional.binary_cross_entropy_with_logits, reduction="sum")

    def train(x, weights, epochs):
        w = to_parameters(weights)
        adam = torch.optim.Adam(w.values(), RATE, fused=True)
        for batch in torch_batches(torch, x, epochs):
            loc, sd = networks.encode(w, batch)
            h = networks.decode(w, loc + sd * torch.randn_like(sd))
            cells = gaussian_loss(w, h, batch).sum() if "log_sd" in w else bernoulli_loss(h, batch)
            divergence = (0.5 * (loc.square() + sd.square()) - sd.log()).sum()
            adam.zero_grad()
            (cells + divergence).backward()
            adam.step()
        return to_weights(w)

    return train


def story(ppl, dist, networks, exp, zeros, start):
    """The model and the guide, which read the same in Pyro and NumPyro."""
    latent = len(start["posterior_bias"]) // 2

    def model(w, x):
        with ppl.plate("rows", len(x)):
            z = ppl.sample("z", dist.Normal(zeros(latent), 1.0).to_event(1))
            h = networks.decode(w, z)
            cells = dist.Normal(h, exp(w["log_sd"])) if "log_sd" in w else dist.Bernoulli(logits=h)
            ppl.sample("x", cells.to_event(1), obs=x)

    def guide(w, x):
        with ppl.plate("rows", len(x)):
            ppl.sample("z", dist.Normal(*networks.encode(w, x)).to_event(1))

    def with_parameters(program, in_guide):
        own = {k: v for k, v in start.items() if k.startswith(tuple(LAYERS[:2])) == in_guide}
        return lambda x: program({name: ppl.param(name, value) for name, value in own.items()}, x)

    return with_parameters(model, in_guide=False), with_parameters(guide, in_guide=True)


def pyro_svi(tuned=True):
    import pyro

    torch, networks, to_parameters, to_weights = torch_parts()
    programs = partial(story, pyro, pyro.distributions, networks, torch.exp, torch.zeros)
    pyro.enable_validation(not tuned)

    def train(x, weights, epochs):
        pyro.clear_param_store()
        adam = pyro.optim.Adam({"lr": RATE, "fused": tuned or None})
        svi = pyro.infer.SVI(*programs(to_parameters(weights)), adam, pyro.infer.Trace_ELBO())
        for batch in torch_batches(torch, x, epochs):
            svi.step(batch)
        return to_weights(pyro.get_param_store())

    return train


def numpyro_scan():
    import jax
    import numpyro
    from jax import numpy as jnp

    networks = Networks(lambda x, weight, bias: x @ weight + bias, jax.nn.silu, jax.nn.softplus)
    programs = partial(story, numpyro, numpyro.distributions, networks, jnp.exp, jnp.zeros)
    numpyro.enable_validation(False)
    key = jax.random.key(0)

    def train(x, weights, epochs):
        start = {name: value.T.copy() for name, value in weights.items()}  # JAX's usual layout
        adam, elbo = numpyro.optim.Adam(RATE), numpyro.infer.Trace_ELBO()
        svi, x = numpyro.infer.SVI(*programs(start), adam, elbo), jax.device_put(x)

        @jax.jit
        def epoch(state, x, order):
            return jax.lax.scan(lambda state, rows: svi.update(state, x[rows]), state, order)[0]

        state = jax.jit(lambda key, x: svi.init(key, x[:BATCH]))(key, x)
        for order in epochs_of(len(x), epochs):
            state = epoch(state, x, order)
        return {name: np.asarray(value).T for name, value in svi.get_params(state).items()}

    return train


def pythae():
    """Its settings offer only a unit scale for Gaussian cells, so a subclass learns the scales."""
    os.environ["TQDM_DISABLE"] = "1"
    logging.disable(logging.INFO)
    from pythae.models import VAE, VAEConfig
    from pythae.models.base.base_utils import ModelOutput
    from pythae.models.nn import BaseDecoder, BaseEncoder
    from pythae.pipelines import TrainingPipeline
    from pythae.trainers import BaseTrainerConfig

    torch, networks, to_parameters, to_weights = torch_parts()

    class Encoder(BaseEncoder):
        def forward(self, x):
            loc, sd = networks.encode(self.w, x)
            return ModelOutput(embedding=loc, log_covariance=2 * sd.log())

    class Decoder(BaseDecoder):
        def forward(self, z):
            h = networks.decode(self.w, z)
            return ModelOutput(reconstruction=h if "log_sd" in self.w else h.sigmoid())

    class Unsaved(VAE):
        def save(self, folder):
            """No other contender writes its model to disk."""

    class LearnedScales(Unsaved):
        def loss_function(self, mean, x, loc, log_variance, z):
            cells = gaussian_loss(self.decoder.w, mean, x).sum(-1).mean()
            divergence = 0.5 * (loc.square() + log_variance.exp() - log_variance - 1).sum(-1).mean()
            return cells + divergence, cells, divergence

    def train(x, weights, epochs):
        encoder, decoder = Encoder(), Decoder()
        encoder.w = decoder.w = torch.nn.ParameterDict(to_parameters(weights))
        latent = weights["decoder"].shape[1]
        config = VAEConfig(input_dim=x.shape[1:], latent_dim=latent, reconstruction_loss="bce")
        model = (LearnedScales if "log_sd" in weights else Unsaved)(config, encoder, decoder)
        with tempfile.TemporaryDirectory() as folder:
            recipe = BaseTrainerConfig(
                output_dir=folder,
                num_epochs=epochs,
                learning_rate=RATE,
                per_device_train_batch_size=BATCH,
                optimizer_params={"fused": True},
            )
            TrainingPipeline(model, recipe)(torch.from_numpy(x))
        return to_weights(encoder.w)

    return train


def our_trainer(latent, hidden, **settings):
    """`train(x, epochs)` for the same networks, with the library imported."""
    import_torch()
    from statenc import VAE

    same = {"hidden": [hidden], "network": "mlp", "validation_fraction": 0, "blank_fraction": 0}
    return lambda x, epochs: VAE(latent, max_epochs=epochs, **same | settings).fit(x)


def elbo(x, loc, sd, decode):
    """The mean ELBO of rows, given their posteriors. `decode` gives logits, or means and scales."""
    rng, total = np.random.default_rng(0), 0.0
    draws = max(4, 40_000 // len(x))
    for _ in range(draws):
        h, scale = decode(loc + sd * rng.standard_normal(loc.shape, np.float32))
        if scale is None:
            cells = x * h - np.maximum(h, 0) - np.log1p(np.exp(-np.abs(h)))
        else:
            cells = -0.5 * np.square((x - h) / scale) - np.log(scale * np.sqrt(2 * np.pi))
        total += cells.sum(dtype=float) / draws
    divergence = (0.5 * (loc**2 + sd**2 - 1) - np.log(sd)).sum(dtype=float)
    return float(total - divergence) / len(x)


def peer_elbo(w, x):
    networks = Networks(
        lambda x, weight, bias: x @ weight.T + bias,
        lambda h: h * (1 + np.tanh(h / 2)) / 2,
        partial(np.logaddexp, 0),
    )
    scale = np.exp(w["log_sd"]) if "log_sd" in w else None
    return elbo(x, *networks.encode(w, x), lambda z: (networks.decode(w, z), scale))


def our_elbo(vae, x, weights):
    """The same for a fit of ours, which must have just as many parameters as the peers' weights."""
    torch = import_module("torch")
    count = sum(p.numel() for part in (vae.model_, vae.guide_) for p in part.parameters())
    assert count == sum(value.size for value in weights.values()), "not the peers' network"
    centres, scales = vae.schema_.centres.numpy(), vae.schema_.scales.numpy()

    def decode(z):
        (cells,) = vae.model_.decoder(torch.from_numpy(z)).parts
        if "log_sd" not in weights:
            return cells.logits.numpy(), None
        return centres + scales * cells.mean.numpy(), scales * cells.stddev.numpy()

    with torch.no_grad():
        q = vae.guide_.posterior(vae.to_batch(x).values)
        return elbo(x.reshape(len(x), -1), q.mean.numpy(), q.stddev.numpy(), decode)
