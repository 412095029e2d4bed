"""How often the default mixture finds the true number of components, at sizes up to 2 million rows.

blobs   scikit-learn's three round blobs in five columns
round   3 to 6 round groups in 2, 4 or 8 columns, 5 standard deviations or more apart; one holds 1%
near    the same, 3.5 or more apart
tilted  the same as "round", with a covariance for each group
"""

import numpy as np
from contest import figure, parser, table, timed
from sklearn.datasets import make_blobs

import statenc

KINDS = ["blobs", "round", "near", "tilted"]
SEEDS = {2000: 10, 20_000: 5, 200_000: 5, 2_000_000: 2}  # by the number of rows


def groups(kind, n, seed):
    """Rows, and the number of their groups."""
    if kind == "blobs":
        return make_blobs(n, 5, centers=3, random_state=seed)[0], 3
    rng = np.random.default_rng(seed)
    d, k, nearest = rng.choice([2, 4, 8]), rng.integers(3, 7), 0
    while nearest < (3.5 if kind == "near" else 5):
        centres = rng.normal(size=(k, d)) * 8 / np.sqrt(d)
        nearest = np.linalg.norm(centres[:, None] - centres, axis=-1)[np.triu_indices(k, 1)].min()
    labels = rng.choice(k, n, p=np.r_[0.99 * rng.dirichlet([8] * (k - 1)), 0.01])
    rows = rng.normal(size=(n, d))
    for j in range(k if kind == "tilted" else 0):
        rows[labels == j] @= np.eye(d) + rng.normal(size=(d, d)) * 0.4 / np.sqrt(d)
    return rows + centres[labels], k


def outcome(kind, n, seeds):
    right, times = 0, []
    for seed in seeds:
        rows, k = groups(kind, n, seed)
        seconds, model = timed(statenc.GaussianMixture(random_state=seed).fit, rows)
        right += model.n_components_ == k
        times.append(seconds)
    return f"{right} of {len(seeds)}, {figure(np.median(times))} s"


def main():
    options = parser(__doc__, KINDS)
    options.add_argument("--first-seed", type=int, default=100, help="lower ones were tuned on")
    options = options.parse_args()
    lines = []
    for n, count in ({2000: 1} if options.quick else SEEDS).items():
        seeds = range(options.first_seed, options.first_seed + count)
        lines.append({"rows": f"{n:,}"} | {kind: outcome(kind, n, seeds) for kind in options.only})
    table("Fits with the true number of components, and their median time", lines)


if __name__ == "__main__":
    main()
