"""Made the models in each format, and their answers. Those stay as they are: a later statenc must
still read them. Run it again only for a new format, which gets a new folder.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import statenc
from statenc.analyses.store import FORMAT

HERE = Path(__file__).parent
SMALL = {"n_components": 2, "hidden": [4], "max_epochs": 100}
MODELS = [
    statenc.GaussianMixture(2, "full", noise=True),
    statenc.BayesianGaussianMixture(2, draws=100),
    statenc.FactorModel(1),
    statenc.Autoencoder(**SMALL),
    statenc.DenoisingAutoencoder(**SMALL),
    statenc.VAE(**SMALL),
]

(folder := HERE / f"format-{FORMAT}").mkdir()
table = pd.read_csv(HERE.parents[1] / "examples" / "penguins.csv")
table = table[["bill_length_mm", "bill_depth_mm", "body_mass_g", "sex"]]
(rows := table.iloc[[0, 8, 160, 300]]).to_csv(folder / "rows.csv", index=False)
answers = {}
for model in MODELS:
    model.set_params(random_state=0).fit(table).save(folder / (name := type(model).__name__))
    methods = ["transform", "reconstruction_error", "score_samples"]
    answers[name] = {
        m: np.asarray(getattr(model, m)(rows)).tolist() for m in methods if hasattr(model, m)
    }
(folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
