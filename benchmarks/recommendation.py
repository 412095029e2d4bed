"""How often `compare_models` recommends the family that made the data.

python benchmarks/recommendation.py [SEEDS]
"""

import sys
from collections import Counter

import numpy as np

import statenc

ROWS, COLUMNS = 1500, 20


def mixture(rng):
    centres, spreads = 1.5 * rng.normal(size=(4, COLUMNS)), rng.uniform(0.5, 1.5, (4, COLUMNS))
    labels = rng.integers(4, size=ROWS)
    return rng.normal(centres[labels], spreads[labels])


def factors(rng):
    signal = rng.normal(size=(ROWS, 3)) @ rng.normal(size=(3, COLUMNS))
    return rng.normal(signal, rng.uniform(0.3, 1, COLUMNS))


def manifold(rng):
    angles = rng.normal(size=(ROWS, 2)) @ rng.normal(size=(2, COLUMNS))
    return rng.normal(np.sin(angles + rng.uniform(0, 2 * np.pi, COLUMNS)), 0.1)


def noise(rng):
    return rng.normal(0, rng.uniform(0.5, 2, COLUMNS), (ROWS, COLUMNS))


def main(seeds=10):
    makers = {"gmm": mixture, "factor": factors, "vae": manifold, "independent": noise}
    for family, make in makers.items():
        tables = (make(np.random.default_rng(seed)) for seed in range(int(seeds)))
        found = Counter(
            statenc.compare_models(["gmm", "factor", "vae"], x).recommended for x in tables
        )
        print(f"Made by {family}: recommended {dict(found)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
