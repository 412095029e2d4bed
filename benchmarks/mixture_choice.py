"""The automatic choice of a mixture, beside R's `Mclust()`.

    python benchmarks/mixture_choice.py DATA_FOLDER [small|diamonds]

It needs Rscript with mclust (Debian's r-cran-mclust), and the CSV files named below. A fit of
mclust's that is narrower than half a column's recording step is marked, and is no target.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import statenc

LABELS = {
    "faithful": None,
    "galaxies": None,
    "airquality": None,
    "iris": "species",
    "wine": "cultivar",
    "penguins": "species",
    "diabetes": "class",
}  # On 30 columns or more, one call of Mclust() had not ended after seven minutes.
FOLDS = 3


def mclust(train, test):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("train.csv", "test.csv", "out.csv")]
        train.to_csv(paths[0], index=False)
        test.to_csv(paths[1], index=False)
        subprocess.run(["Rscript", Path(__file__).with_name("mclust.R"), *paths], check=True)
        d = train.shape[1]
        sigma = np.loadtxt(f"{paths[2]}.sigma").reshape(-1, d, d)
        found = pd.read_csv(paths[2])
    steps = np.array([np.diff(np.unique(column.round(10))).min() for column in train.to_numpy().T])
    scale = np.outer(train.std(), train.std())
    collapsed = np.linalg.eigvalsh((sigma - np.diag(steps**2 / 4)) / scale).min() < 0
    return found.assign(collapsed=collapsed)


def ours(train):
    start = time.perf_counter()
    return statenc.GaussianMixture(random_state=0).fit(train), time.perf_counter() - start


def numbers(folder, name):
    table = pd.read_csv(Path(folder, f"{name}.csv"))
    x = (
        table.select_dtypes("number")
        .drop(columns=["year", "Month", "Day"], errors="ignore")
        .dropna()
    )
    return x, table.loc[x.index, LABELS[name]] if LABELS.get(name) else None


def small(folder, name):
    x, labels = numbers(folder, name)
    fold = np.random.default_rng(0).permutation(len(x)) % FOLDS
    scores = []
    for k in range(FOLDS):
        train, test = x[fold != k], x[fold == k]
        peer = mclust(train, test)
        scores.append([ours(train)[0].score(test), peer.log_evidence.mean(), peer.collapsed[0]])
    (model, seconds), peer = ours(x), mclust(x, x)
    row = dict(zip(["held_out", "mclust_held_out", "collapsed"], np.mean(scores, 0), strict=True))
    if labels is not None:
        row["ari"] = adjusted_rand_score(labels, model.predict(x))
        row["mclust_ari"] = adjusted_rand_score(labels, peer.component)
    return row | describe(model, seconds, model.bic(x), peer, peer.bic[0])


def describe(model, seconds, bic, peer, peer_bic):
    return {
        "choice": f"{model.covariance_type_},{model.n_components_}",
        "mclust_choice": f"{peer.structure[0]},{peer.components[0]}" + "*" * int(peer.collapsed[0]),
        "bic": bic,
        "mclust_bic": peer_bic,
        "seconds": seconds,
        "mclust_seconds": peer.seconds[0],
    }


def diamonds(folder):
    x = numbers(folder, "diamonds")[0][:20_000]
    scaled = (x - x.mean()) / x.std()
    (model, seconds), peer = ours(x), mclust(scaled, scaled[:2])
    jacobian = 2 * len(x) * np.log(x.std()).sum()
    return describe(model, seconds, model.bic(x), peer, peer.bic[0] + jacobian)


def main(folder, only=None):
    print("Held-out nats per row are higher, and BIC lower, when better. * marks a collapsed fit.")
    if only != "diamonds":
        table = pd.DataFrame([small(folder, name) for name in LABELS], list(LABELS))
        print(table.round(3).to_string())
        for measure in ("held_out", "ari"):
            print(
                f"Mean lead in {measure}: "
                f"{(table[measure] - table[f'mclust_{measure}']).mean():.3f}"
            )
    if only != "small":
        print(pd.Series(diamonds(folder)).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
