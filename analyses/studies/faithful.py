"""mclust's fit to Old Faithful: python -m statenc.analyses.studies.faithful DATA"""

from pathlib import Path

import pandas as pd

import statenc

from .data import faithful
from .shared import Result, run

COLUMNS = ["structure", "components", "parameters", "log-likelihood", "BIC"]
PUBLISHED = ["tied", 3, 11, -1126.326, 2314.316]  # mclust says EEE, and negates the BIC


def study(folder: Path, quick: bool) -> Result:
    """EM on Old Faithful, with the structure and the number of components chosen by BIC."""
    table, mixture = faithful(folder), statenc.GaussianMixture(random_state=0)
    if quick:
        mixture.set_params(n_components=[2, 3], covariance_type=["EEE", "VVV"], n_init=2)
    mixture.fit(table)
    ours = [
        mixture.covariance_type_,
        mixture.n_components_,
        mixture.n_parameters_,
        mixture.score_samples(table).sum(),
        mixture.bic(table),
    ]
    return Result(pd.DataFrame([ours, PUBLISHED], ["statenc", "published"], COLUMNS))


if __name__ == "__main__":
    run(study)
