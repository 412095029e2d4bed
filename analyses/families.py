"""The model families by their short names. Importing this table loads none of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..ppl_models.errors import choose

if TYPE_CHECKING:
    from .estimators.base import Estimator

FAMILIES = {
    "gmm": "GaussianMixture",
    "factor": "FactorModel",
    "autoencoder": "Autoencoder",
    "denoising": "DenoisingAutoencoder",
    "vae": "VAE",
}
BASELINE = "independent"  # columns: a factor model with no factors


def new_estimator(family: str) -> Any:
    """An unfitted estimator of that family, with its default settings."""
    if family == BASELINE:
        return new_estimator("factor").set_params(n_components=0)
    return getattr(import_module("..", __package__), choose(FAMILIES, family, "model"))()


def family_of(estimator: "Estimator") -> str:
    """The short name of an estimator's family, or the name of its class if it has none."""
    name = type(estimator).__name__
    return next((family for family in FAMILIES if FAMILIES[family] == name), name)
