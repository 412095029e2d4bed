"""One training step of a VAE at equal recipe: Adam on batches of 128. Ours also clips and averages.

small  30-64-4 with Gaussian cells, in a long run, beside Pyro's `SVI` and NumPyro's `scan`. Ours
       runs first with an empty compiler cache, and then again with the cache that this left.
       "pyro" has validation off and fused Adam; "pyro-defaults" has neither. Pyro compiles
       nothing, so its runs are shorter.
large  784-400-20 with Bernoulli cells, beside its matrix products alone: forward and both backward
       products of each layer, without the first layer's input gradient. They are timed with
       `torch.mm`, with oneDNN, and with the faster of the two for each product.

A step is one whole training in a fresh process after its imports, divided by its steps. Ours so
includes typing the table, shuffling, recording, compiling and the periodic checks. The ELBO is
that of other rows, by the evaluator in vae_peers.py.
"""

import os
import tempfile
from functools import partial

import numpy as np
import vae_peers
from contest import OURS, fresh, parser, peak, ratio, repeated, spread, table, timed
from vae_peers import BATCH, RATE

STEPS_AN_EPOCH, TEST_ROWS = 100, 2000
NETWORKS = {"small": (30, 64, 4), "large": (784, 400, 20)}
STEPS = {"small": 200_000, "large": 5000}
PYRO_STEPS = 2000
PEERS = {
    "pyro": vae_peers.pyro_svi,
    "pyro-defaults": partial(vae_peers.pyro_svi, tuned=False),
    "numpyro": vae_peers.numpyro_scan,
}


def problem(size):
    """Training rows, test rows, and the peers' first weights."""
    (columns, hidden, latent), rng = NETWORKS[size], np.random.default_rng(0)
    x = rng.normal(size=(STEPS_AN_EPOCH * BATCH + TEST_ROWS, latent))
    x = x @ rng.normal(size=(latent, columns))
    x = x / x.std(0) + 0.3 * rng.normal(size=x.shape)
    x = (x > 0 if size == "large" else x).astype(np.float32)
    weights = vae_peers.first_weights(columns, hidden, latent, size == "large")
    return x[TEST_ROWS:], x[:TEST_ROWS], weights


def our_run(size, steps, cache):
    """Steps, ms a step, memory and the ELBO."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] = cache
    _, hidden, latent = NETWORKS[size]
    recipe = {"batch_size": BATCH, "learning_rate": RATE, "random_state": 0}
    train, (x, test, weights) = vae_peers.our_trainer(latent, hidden, **recipe), problem(size)
    seconds, vae = timed(train, x, steps // STEPS_AN_EPOCH)
    steps = int(vae.history_.step.iloc[-1])
    return steps, 1000 * seconds / steps, peak(), vae_peers.our_elbo(vae, test, weights)


def peer_run(peer, size, steps):
    train, (x, test, weights) = PEERS[peer](), problem(size)
    seconds, trained = timed(train, x, weights, steps // STEPS_AN_EPOCH)
    return steps, 1000 * seconds / steps, peak(), vae_peers.peer_elbo(trained, test)


def products(rounds):
    """For each way to multiply, the ms that a step's products take in each round."""
    import torch

    def one_dnn(a, b):
        return torch.ops.mkldnn._linear_pointwise.default(a, b.t(), None, "none", [], "")

    columns, hidden, latent = NETWORKS["large"]
    sizes = [(columns, hidden), (hidden, 2 * latent), (latent, hidden), (hidden, columns)]
    pairs = []
    for inputs, outputs in sizes:
        x, slope = torch.randn(BATCH, inputs), torch.randn(BATCH, outputs)
        weight = torch.randn(outputs, inputs)
        pairs += [(slope, weight)] * bool(pairs) + [(x, weight.t()), (slope.t(), x)]

    def measure(kernel):
        """Each product's time, taken in a step's rotation so that none stays in the cache."""
        return np.median([[timed(kernel, *pair)[0] for pair in pairs] for _ in range(100)], 0)

    times = 1000 * np.array([[measure(torch.mm), measure(one_dnn)] for _ in range(rounds)])
    return {
        "products, torch.mm": times[:, 0].sum(1),
        "products, oneDNN": times[:, 1].sum(1),
        "products, the faster of each": times.min(1).sum(1),
    }


def runs_of(job, *arguments, seconds):
    return np.transpose(repeated(lambda _: fresh(job, *arguments), seconds, 3))


def describe(name, runs):
    steps, times, memory, elbos = runs
    return {
        "": name,
        "ms a step": spread(times),
        "steps": f"{steps[0]:,.0f}",
        "test ELBO": f"{np.median(elbos):.2f}",
        "peak GB": f"{memory.max():.2f}",
    }


def contest(size, options):
    steps = 200 if options.quick else options.steps or STEPS[size]
    seconds = 0 if options.quick else options.seconds
    with tempfile.TemporaryDirectory() as cache:
        cold = runs_of(our_run, size, steps, cache, seconds=0)
        ours = {"cold": cold, "warm": runs_of(our_run, size, steps, cache, seconds=seconds)}
    rows = [describe(f"{OURS}, {state} cache", runs) for state, runs in ours.items()]
    if size == "small":
        for peer in options.peers:
            length = steps if peer == "numpyro" else min(steps, PYRO_STEPS)
            runs = runs_of(peer_run, peer, size, length, seconds=seconds)
            leads = {f"ours is faster by, {k}": ratio(runs[1], v[1]) for k, v in ours.items()}
            rows.append(describe(peer, runs) | leads)
    else:
        for name, times in fresh(products, 1 if options.quick else 5).items():
            costs = {f"ours takes, {k}": ratio(v[1], times) for k, v in ours.items()}
            rows.append({"": name, "ms a step": spread(times)} | costs)
    table("A step at equal recipe: {}-{}-{}".format(*NETWORKS[size]), rows)


def main():
    options = parser(__doc__, NETWORKS, PEERS)
    options.add_argument("--steps", type=int, help=f"a multiple of 100; by default {STEPS}")
    options.add_argument("--seconds", type=float, default=12, help="for a contender's repeats")
    options = options.parse_args()
    for size in options.only:
        contest(size, options)


if __name__ == "__main__":
    main()
