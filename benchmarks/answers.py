"""Filling blanks and finding strange rows, with default settings, beside scikit-learn.

    python benchmarks/answers.py DATA_FOLDER

The folder holds the CSV files named below.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import statenc

TABLES = ["iris", "wine", "breast_cancer", "diabetes", "penguins", "diamonds", "anomaly_satimage2"]
ANOMALIES = ["anomaly_cardio", "anomaly_satimage2", "anomaly_thyroid"]
HIDDEN, MOST_ROWS = 0.3, 1000
IMPUTERS = {
    "k-NN": KNNImputer(),
    "iterative": IterativeImputer(random_state=0),
    "extra trees": IterativeImputer(ExtraTreesRegressor(50, random_state=0), max_iter=5),
}


def with_blanks(folder, name, seed=0):
    """A table's standardised numbers, and the same with cells hidden at random."""
    table = pd.read_csv(Path(folder, f"{name}.csv")).select_dtypes("number").dropna()
    table = table.drop(columns=["is_anomaly", "year"], errors="ignore")
    truth = table.sample(min(len(table), MOST_ROWS), random_state=seed).to_numpy(float)
    truth = (truth - truth.mean(0)) / truth.std(0)
    return truth, np.where(np.random.default_rng(seed).random(truth.shape) < HIDDEN, np.nan, truth)


def error(filled, truth, shown):
    return np.square(filled - truth)[np.isnan(shown)].mean()


def coverage(model, truth, shown):
    low, high = np.quantile(model.impute(shown, draws=200), [0.05, 0.95], axis=0)
    return ((low - 1e-9 <= truth) & (truth <= high + 1e-9))[np.isnan(shown)].mean()


def imputation(folder, name):
    truth, shown = with_blanks(folder, name)
    errors = {peer: error(i.fit_transform(shown), truth, shown) for peer, i in IMPUTERS.items()}
    model = statenc.VAE(random_state=0).fit(shown)
    ours = error(model.impute(shown), truth, shown)
    covered = coverage(model, truth, shown)
    return errors | {"statenc": ours, "ratio": ours / min(errors.values()), "covered": covered}


def split(folder, name, seed):
    """Half of the normal rows to train on; the rest, the anomalies and their labels to test on."""
    table = pd.read_csv(Path(folder, f"{name}.csv"))
    train = table[table.is_anomaly == 0].sample(frac=0.5, random_state=seed)
    test = table.drop(train.index)
    return train.drop(columns="is_anomaly"), test.drop(columns="is_anomaly"), test.is_anomaly


def anomalies(folder, name, seed):
    train, test, labels = split(folder, name, seed)
    centre, scale = train.mean(), train.std().replace(0, 1)
    neighbours = NearestNeighbors(n_neighbors=5).fit((train - centre) / scale)
    scores = {
        "isolation forest": -IsolationForest(random_state=0).fit(train).score_samples(test),
        "k-NN": neighbours.kneighbors((test - centre) / scale)[0][:, -1],
        "statenc": statenc.VAE(random_state=0).fit(train).anomaly_score(test),
    }
    return {method: roc_auc_score(labels, values) for method, values in scores.items()}


def main(folder):
    warnings.simplefilter("ignore", ConvergenceWarning)
    errors = pd.DataFrame({name: imputation(folder, name) for name in TABLES}).T
    print(f"Mean squared error with {HIDDEN:.0%} hidden, and the coverage of 90% intervals")
    print(errors.round(3).to_string())
    print(
        f"Geometric mean of the ratios to the best peer: {np.exp(np.log(errors.ratio).mean()):.3f}"
    )
    areas = pd.DataFrame(
        {
            name: pd.DataFrame([anomalies(folder, name, seed) for seed in range(3)]).mean()
            for name in ANOMALIES
        }
    )
    print(
        "\nROC AUC over three splits",
        areas.assign(mean=areas.mean(axis=1)).T.round(3).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
