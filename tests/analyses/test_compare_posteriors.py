import json

import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal
from scipy import special, stats

from statenc import InputError, compare_posteriors, to_arviz
from statenc.analyses.cli import main

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 1)) + 0.4 * RNG.normal(size=(40, 2))
Y = X @ [1, -0.5] + 0.5 * RNG.normal(size=40)
DATA = torch.tensor(X).float(), torch.tensor(Y).float()
PRECISION = np.eye(2) + X.T @ X / 0.25
MEAN = np.linalg.solve(PRECISION, X.T @ Y / 0.25)


def regression(x, y):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 1).to_event(1))
    pyro.deterministic("total", w.sum())
    with pyro.plate("days", len(y)):
        pyro.sample("y", dist.Normal(x @ w, 0.5), obs=y)


def own_guide(x, y):
    loc = pyro.param("loc", torch.zeros(2))
    pyro.sample("w", dist.Normal(loc, 0.3).to_event(1))


@pytest.fixture(scope="module")
def found():
    guides = ["map", "laplace", "mean-field", "low-rank", "full-rank", "flow", own_guide]
    return compare_posteriors(regression, DATA, guides=guides, chains=2)


def test_conjugate_regression_matches_its_closed_forms(found):
    evidence = stats.multivariate_normal(cov=X @ X.T + 0.25 * np.eye(40)).logpdf(Y)
    good = ["laplace", "low-rank", "full-rank", "flow"]
    assert_allclose(found.table.log_evidence[good], evidence, atol=0.05)
    assert found.table.elbo["laplace"] == pytest.approx(evidence, abs=1e-3)
    assert list(found.table.index[found.table.passes]) == good
    factor = 1 / np.sqrt(np.diag(PRECISION) * np.diag(np.linalg.inv(PRECISION)))
    assert_allclose(found.parameters.sd_ratio["mean-field"], factor, rtol=0.1)
    assert "mean-field is too narrow" in found.verdict
    assert "misses the correlation of w[0] and w[1]" in found.verdict
    assert_allclose(found.reference["mean"], MEAN, atol=0.03)
    assert np.isnan(found.table.elbo["map"])
    assert not list(pyro.get_param_store())


def test_importance_weights_correct_a_wide_guide(found):
    w = found.to_arviz("own_guide", corrected=True)["posterior"]["w"].to_numpy()[0]
    assert_allclose(np.cov(w.T), np.linalg.inv(PRECISION), rtol=0.25)
    with pytest.raises(InputError, match="Correcting needs"):
        found.to_arviz("map", corrected=True)


def test_the_tree_survives_netcdf_and_works_with_arviz(found, tmp_path):
    found.to_arviz("nuts").to_netcdf(tmp_path / "fit.nc")
    tree = xr.load_datatree(tmp_path / "fit.nc")
    assert tree["log_likelihood"]["y"].dims == ("chain", "draw", "days")
    assert_allclose(tree["posterior"]["total"], tree["posterior"]["w"].sum("w_dim_0"), atol=1e-6)
    assert_allclose(arviz_stats.summary(tree, var_names="w")["mean"].astype(float), MEAN, atol=0.04)
    inverse = np.linalg.inv(X @ X.T + 0.25 * np.eye(40))  # exact leave-one-out densities
    exact = stats.norm(0, np.diag(inverse) ** -0.5).logpdf(inverse @ Y / np.diag(inverse)).sum()
    assert arviz_stats.loo(tree).elpd == pytest.approx(exact, abs=0.3)
    figure = arviz_plots.plot_ppc_dist(tree, backend="matplotlib").viz["figure"].item()
    assert figure.axes[0].lines
    plt.close(figure)


def test_a_users_own_fits_become_trees():
    with pyro.get_param_store().scope():
        pyro.param("loc", torch.tensor([3.0, 4]))
        tree = to_arviz(regression, own_guide, DATA, draws=400)
        assert_allclose(tree["posterior"]["w"].mean(["chain", "draw"]), [3, 4], atol=0.06)
    run = MCMC(NUTS(regression), 20, 20, disable_progbar=True)
    run.run(*DATA)
    tree = to_arviz(regression, run, DATA)
    expected = stats.norm(run.get_samples()["w"].numpy() @ X.T, 0.5).logpdf(Y)
    assert_allclose(tree["log_likelihood"]["y"][0], expected, atol=1e-3)


def schools(centred):
    effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])
    mu, tau = pyro.sample("mu", dist.Normal(0.0, 50)), pyro.sample("tau", dist.HalfNormal(25.0))
    with pyro.plate("schools", 8):
        theta = pyro.sample("theta", dist.Normal(mu, tau) if centred else dist.Normal(0.0, 1))
        pyro.sample("y", dist.Normal(theta if centred else mu + tau * theta, errors), obs=effects)


def test_eight_schools_is_easier_when_not_centred_and_poor_chains_rank_nothing():
    settings = {"guides": ["mean-field"], "draws": 20_000}
    centred = compare_posteriors(schools, (True,), chains=2, nuts_draws=30, **settings)
    other = compare_posteriors(schools, (False,), reference=None, **settings)
    assert other.table.khat.item() == pytest.approx(0.65, abs=0.15)  # Yao et al. (2018)
    assert other.table.khat.item() < centred.table.khat.item()
    assert centred.verdict.kinds[0] == "unreliable-reference"
    assert "passes" not in centred.table and centred.parameters.empty


def test_labels_are_summed_out():
    y = torch.tensor([-0.3, 0.2, 2.5, 3.1, 2.8, 0.4])

    def switch():
        mu = pyro.sample("mu", dist.Normal(3.0, 1))
        with pyro.plate("rows", 6):
            pyro.sample("y", dist.Normal(mu * pyro.sample("on", dist.Bernoulli(0.5)), 1), obs=y)

    def pointwise(mu):
        return np.log((stats.norm.pdf(y) + stats.norm(mu[:, None]).pdf(y)) / 2)

    grid = np.linspace(-3, 9, 1201)
    evidence = special.logsumexp(pointwise(grid).sum(1) + stats.norm(3).logpdf(grid), b=0.01)
    guides = ["laplace", "mean-field", "flow"]
    found = compare_posteriors(switch, guides=guides, reference=None, steps=500, draws=1000)
    assert_allclose(found.table.log_evidence, evidence, atol=0.05)
    tree = found.to_arviz("mean-field", draws=10)
    assert_allclose(
        tree["log_likelihood"]["y"][0], pointwise(tree["posterior"]["mu"].values[0]), atol=1e-4
    )


def test_a_failing_model_or_a_mismatched_guide_names_its_site():
    with pytest.raises(InputError, match=r"failed after the site 'total'.*RuntimeError"):
        compare_posteriors(regression, (DATA[0].T, DATA[1]))
    with pytest.raises(InputError, match="at site 'y'"):
        compare_posteriors(regression, (DATA[0], DATA[1] * torch.nan))
    for guide, reason in [
        (lambda x, y: None, "does not sample the model's site 'w'"),
        (lambda x, y: pyro.sample("w", dist.Normal(0.0, 1)), r"shape \(\) in the guide"),
    ]:
        with pytest.raises(InputError, match=reason):
            compare_posteriors(regression, DATA, guides=["flow", guide])


def test_the_command_takes_a_file(tmp_path):
    (tmp_path / "coin.py").write_text(
        "import pyro, pyro.distributions as dist, torch\n"
        "def model(heads):\n"
        "    p = pyro.sample('p', dist.Beta(1.0, 1.0))\n"
        "    pyro.sample('heads', dist.Binomial(20, p), obs=heads)\n"
        "data = (torch.tensor(7.0),)\n"
    )
    words = [f"{tmp_path / 'coin.py'}:model", "--args", "data", "--guides", "mean-field"]
    with pytest.raises(SystemExit, match="0"):
        main(["compare-posteriors", *words, "--no-nuts", "--out", str(tmp_path / "out")])
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert not summary["failures"]
    evidence = summary["tables"]["guides"]["mean-field"]["log_evidence"]
    assert evidence == pytest.approx(-np.log(21), abs=0.02)


def test_autoguides_that_the_user_built_are_fitted_and_a_point_gets_no_elbo():
    guides = {"point": AutoDelta(regression), "normal": AutoMultivariateNormal(regression)}
    found = compare_posteriors(regression, DATA, guides=guides, reference=None, draws=500)
    assert np.isnan(found.table.elbo["point"])
    assert_allclose(found.draws["point"].values["w"][0, 0], MEAN, atol=1e-3)
    assert found.table.elbo["normal"] == pytest.approx(found.table.log_evidence["normal"], abs=0.05)
