"""The time that we need to reach the test ELBO that a peer has after 20 epochs of Adam at 1e-3.

DATA holds mnist.npz, breast_cancer.csv and diamonds.csv. Fashion-MNIST comes from Debian's
dataset-fashion-mnist. Images are thresholded at 0.5, and tables are standardised.

Every contender trains the same networks and likelihood (vae_peers.py), and one evaluator measures
the test ELBO off the clock. A time is one whole training in a fresh process that has warmed up on
256 rows, so it includes set-up, recording and compilation. The peers use batches of 128.

Ours has its own recipe, batch size included, and runs for the least number of epochs on a ladder
that reaches the peer's ELBO. Its schedule depends on that number, so each rung is a separate fit,
and the rungs below are not counted. The lead is the product of two gains: fewer epochs (the recipe)
and cheaper epochs (the step, less the set-up). Runs are repeated until they have had `--seconds`.
"""

import gzip
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import vae_peers
from contest import fresh, parser, peak, ratio, repeated, spread, table, timed

EPOCHS, WARM_UP = 20, 256  # the second in rows
LADDER = [1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30]
FASHION = Path("/usr/share/datasets/fashion-mnist")
PEERS = {
    "pyro": vae_peers.pyro_svi,
    "pythae": vae_peers.pythae,
    "torch": vae_peers.plain_torch,
    "numpyro": vae_peers.numpyro_scan,
}


def mnist(folder):
    with np.load(folder / "mnist.npz") as arrays:
        return [arrays[name].reshape(-1, 28, 28) > 127 for name in ("x_train", "x_test")]


def fashion(_):
    files = (FASHION / f"{name}-images-idx3-ubyte.gz" for name in ("train", "t10k"))
    pixels = (np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files)
    return [part.reshape(-1, 28, 28) > 127 for part in pixels]


def numbers(name, rows, folder):
    """A table's number columns: so many random rows to train on, and the rest to test on."""
    x = np.genfromtxt(folder / name, delimiter=",", skip_header=1)
    x = np.random.default_rng(0).permutation(x[:, ~np.isnan(x[0])])
    return np.split((x - x[:rows].mean(0)) / x[:rows].std(0), [rows])


SETS = {  # the rows, hidden units and latents
    "mnist": (mnist, 400, 20),
    "fashion": (fashion, 400, 20),
    "breast_cancer": (partial(numbers, "breast_cancer.csv", 500), 64, 4),
    "diamonds": (partial(numbers, "diamonds.csv", 50_000), 64, 4),
}


def problem(name, options):
    """Training rows, test rows, and the peers' first weights."""
    read, hidden, latent = SETS[name]
    train, test = (x[: 500 if options.quick else None] for x in read(options.data))
    weights = vae_peers.first_weights(train[0].size, hidden, latent, train.dtype == bool)
    return train.astype(np.float32), test.astype(np.float32), weights


def peer_run(peer, name, options):
    train, (x, test, weights) = PEERS[peer](), problem(name, options)
    x = x.reshape(len(x), -1)
    train(x[:WARM_UP], weights, 1)
    seconds, trained = timed(train, x, weights, peer_epochs(options))
    return seconds, peak(), vae_peers.peer_elbo(trained, test.reshape(len(test), -1))


def our_run(epochs, name, options):
    _, hidden, latent = SETS[name]
    train = vae_peers.our_trainer(latent, hidden, **{"random_state": 0} | options.settings)
    x, test, weights = problem(name, options)
    train(x[:WARM_UP], 1)
    seconds, vae = timed(train, x, epochs)
    return seconds, peak(), vae_peers.our_elbo(vae, test, weights)


def peer_epochs(options):
    return 2 if options.quick else EPOCHS


def peer_runs(peer, name, options):
    """(seconds, memory, ELBO) of each run, from the cache if it has them."""
    path, key = options.cache, f"{name} {peer}" + " quick" * options.quick
    known = json.loads(path.read_text()) if path and path.exists() else {}
    if key not in known:
        known[key] = repeated(lambda _: fresh(peer_run, peer, name, options), options.seconds, 3)
        if path:
            path.write_text(json.dumps(known, indent=1))
    return known[key]


def describe(name, epochs, runs):
    seconds, memory, elbos = np.transpose(runs)
    return {
        "": name,
        "test ELBO": f"{np.median(elbos):.2f}",
        "epochs": epochs,
        "s an epoch": spread([np.median(seconds) / epochs]),
        "seconds": spread(seconds),
        "peak GB": f"{memory.max():.2f}",
    }


def contest(name, options):
    rungs, epochs = {}, peer_epochs(options)  # our runs, by their number of epochs

    def first_to_reach(goal):
        for rung in options.ladder:
            if rung not in rungs:
                rungs[rung] = [fresh(our_run, rung, name, options)]
            if rungs[rung][0][2] >= goal:
                return rung
        return None

    @cache
    def our_seconds(rung):
        if options.seconds:
            rungs[rung] += repeated(
                lambda _: fresh(our_run, rung, name, options), options.seconds / 2, 2
            )
        return [run[0] for run in rungs[rung]]

    rows = []
    for peer in options.peers:
        runs = peer_runs(peer, name, options)
        theirs, _, elbos = np.transpose(runs)
        rows.append(describe(peer, epochs, runs) | {"ours is faster by": "not reached"})
        if rung := first_to_reach(np.median(elbos)):
            ours = our_seconds(rung)
            rows[-1] |= {
                "ours is faster by": ratio(theirs, ours),
                "= fewer epochs": f"{epochs / rung:.2f}x ({rung})",
                "x cheaper epochs": ratio([np.median(theirs) / epochs], [np.median(ours) / rung]),
            }
    if not options.peers:
        first_to_reach(np.inf)
    rows += [describe("statenc", rung, runs) for rung, runs in rungs.items()]
    table(f"Time to a peer's test ELBO: {name}", rows)


def main():
    options = parser(__doc__, SETS, PEERS)
    options.add_argument("data", type=Path, metavar="DATA")
    options.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    options.add_argument("--ladder", type=int, nargs="+", default=LADDER, help="our epochs to try")
    options.add_argument("--settings", type=json.loads, default={}, help="more for VAE, as JSON")
    options.add_argument("--seconds", type=float, default=8, help="for a contender's repeats")
    options = options.parse_args()
    if options.quick:
        options.seconds, options.ladder = 0, options.ladder[:2]
    for name in options.only:
        contest(name, options)


if __name__ == "__main__":
    main()
