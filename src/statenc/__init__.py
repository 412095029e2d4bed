"""Fit latent-variable models to a table or an array, and learn how far to trust the fit."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `statenc --help` does not wait for torch.
_HOMES = {
    "Autoencoder": "analyses.estimators.autoencoders",
    "BayesianGaussianMixture": "analyses.estimators.bayesian",
    "Checkpoint": "analyses.checkpoints",
    "DenoisingAutoencoder": "analyses.estimators.autoencoders",
    "FactorModel": "analyses.estimators.factor",
    "GaussianMixture": "analyses.estimators.mixture",
    "Guide": "ppl_models.guides",
    "InputError": "ppl_models.errors",
    "Likelihood": "ppl_models.likelihoods",
    "Prior": "ppl_models.priors",
    "VAE": "analyses.estimators.vae",
    "analyze": "analyses.analyze",
    "bootstrap": "analyses.bootstrap",
    "compare_guides": "analyses.compare_guides",
    "compare_models": "analyses.compare_models",
    "compare_posteriors": "analyses.compare_posteriors",
    "load": "analyses.store",
    "open_table": "analyses.tables.files.open",
    "plot_calibration": "analyses.report.guides",
    "plot_correlations": "analyses.report.relations",
    "plot_ellipses": "analyses.report.clusters",
    "plot_forest": "analyses.report.posteriors",
    "plot_gaps": "analyses.report.guides",
    "plot_images": "analyses.report.plots",
    "plot_khat": "analyses.report.plots",
    "plot_latent": "analyses.report.plots",
    "plot_latent_grid": "analyses.report.latents",
    "plot_pair": "analyses.report.posteriors",
    "plot_posterior": "analyses.report.guides",
    "plot_predictive": "analyses.report.checks",
    "plot_rank": "analyses.report.posteriors",
    "plot_ranking": "analyses.report.plots",
    "plot_selection": "analyses.report.clusters",
    "plot_training": "analyses.report.plots",
    "read_table": "analyses.tables.files.open",
    "report": "analyses.report.build",
    "to_arviz": "analyses.posterior_tree",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'statenc' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
