import json
import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose

from oracles.latents import curved_rows, grid_log_joint, linear_rows
from statenc import VAE, Autoencoder, Guide, InputError, compare_guides, load
from statenc.analyses.cli import main
from statenc.ppl_models.guides import GUIDES, MeanField

QUICK = {"draws": 200, "max_rows": 40, "max_epochs": 60}


@pytest.fixture(scope="module")
def linear():
    """A linear VAE whose latent is turned by 45°, which correlates its posteriors."""
    x = linear_rows(1000) @ np.diag([4, 1, 1, 1, 1, 1])
    x[:, 1:4] += x[:, :1]
    vae = VAE(2, hidden=(), max_epochs=150, random_state=0).fit(x[:900])
    vae.model_.decoder.network.head.weight.data @= torch.tensor([[1.0, 1], [-1, 1]]) / 2**0.5
    return vae, x[:900], x[900:]


def test_linear_gaps_match_their_closed_forms(linear):
    vae, train, test = linear
    decoder = vae.model_.decoder
    part = decoder.blocks.parts[0]
    whitened = (decoder.network.head.weight * part.unit / part.sd()[:, None]).detach().numpy()
    precision = np.eye(2) + whitened.T @ whitened
    expected = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert expected > 0.3
    found = compare_guides(vae, train, test, ["mean-field", "low-rank", "full-rank", "exact"])
    table = found.table
    assert table.approximation_gap["mean-field"] == pytest.approx(expected, abs=0.02)
    assert_allclose(table.gap, [expected, 0, 0, 0], atol=0.02)
    assert found.estimators.used.idxmax() == "exact"
    assert table.khat_median["exact"] == -math.inf
    assert table.coverage_90["exact"] == pytest.approx(0.9, abs=0.06)
    assert table.coverage_90["mean-field"] < 0.82
    assert found.rows.loc["exact"].index.tolist() == list(range(100))
    assert found.verdict.kinds[-1] == "leader"


@pytest.fixture(scope="module")
def curved():
    x = curved_rows(1000, noise=0.3)
    return VAE(2, hidden=[32], max_epochs=100, random_state=0).fit(x), x, curved_rows(40, 0.3, 1)


@pytest.mark.parametrize("name", GUIDES)
def test_a_nonlinear_gap_matches_quadrature(curved, name):
    vae, train, test = curved
    vae, batch = vae.with_guide(name, train, max_epochs=30), vae.to_batch(test)
    z, joint, log_area = grid_log_joint(vae.model_, batch.values, points=241)
    evidence = joint.logsumexp(0) + log_area
    with torch.no_grad():
        log_q = vae.guide_.posterior(batch.values).log_prob(z.expand(-1, 40, -1)).double()
    expected = ((log_q + log_area).exp() * (log_q - joint + evidence)).sum(0)
    found = compare_guides(vae, train[:50], test, ["mean-field"], max_epochs=1, draws=2000).fitted
    assert found.gap == pytest.approx(expected.mean().item(), abs=0.02)
    assert found.log_evidence == pytest.approx(evidence.mean().item() + vae.offset_, abs=0.002)


def test_annealing_matches_quadrature_and_its_bounds_enclose_the_truth(curved):
    vae, train, test = curved
    found = compare_guides(vae, train[:50], test, ["mean-field"], max_epochs=1, reference="ais")
    bench = found._posteriors.func.__self__
    truths = [
        (joint.logsumexp(0) + log_area).numpy() + vae.offset_
        for x in (bench.batch.values, bench.simulated.x[:32])
        for _, joint, log_area in [grid_log_joint(vae.model_, x)]
    ]
    assert found.estimators.log_evidence["ais"] == pytest.approx(truths[0].mean(), abs=0.05)
    errors = found.bounds.sub(truths[1], axis=0)
    assert errors.lower.mean() < 2 * errors.lower.sem() < 0.1
    assert errors.upper.mean() > -2 * errors.upper.sem() > -0.1


def undertrained(seed):
    x = curved_rows(600, seed=seed)
    vae = VAE(2, hidden=[32], max_epochs=100, random_state=seed).fit(x[:500])
    return vae.with_guide("mean-field", x[:500], max_epochs=3), x


class Even(torch.nn.Module):
    """z and −z decode alike, so a posterior has two modes."""

    def forward(self, z):
        return z.abs()


def bimodal(seed):
    rng = np.random.default_rng(seed)
    x = np.abs(rng.normal(size=(600, 1))) * [1, -1, 2] + 0.1 * rng.normal(size=(600, 3))
    encoder = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.SiLU())
    vae = VAE(1, network=(encoder, Even()), scale=False, max_epochs=1, random_state=seed).fit(x)
    decoder = vae.model_.decoder
    cells, head = decoder.blocks.parts[0], decoder.network.head
    head.weight.data, head.bias.data = torch.tensor([[1.0], [-1], [2]]) / cells.unit, torch.zeros(3)
    cells.set_sd(torch.full((3,), 0.1))
    return vae.set_params(learning_rate=0.03).with_guide("mean-field", x[:500], max_epochs=150), x


def collapsed(seed):
    x = curved_rows(600, seed=seed)
    return VAE(2, hidden=[32], beta=30, max_epochs=100, random_state=seed).fit(x[:500]), x


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("plant", "kind"),
    [(undertrained, "encoder"), (bimodal, "richer-family"), (collapsed, "collapsed")],
)
def test_a_planted_fault_gets_its_verdict(plant, kind, seed):
    torch.manual_seed(seed)
    vae, x = plant(seed)
    guides = ["mean-field", "mixture"] if plant is bimodal else ["mean-field"]
    found = compare_guides(
        vae, x[:500], x[500:], guides, **QUICK | {"max_epochs": 30 * len(guides) ** 2}
    )
    assert found.verdict.kinds[0] == kind, found
    if plant is bimodal:
        assert "With mixture" in found.verdict
        assert found.table.gap["mixture"] < found.table.gap["mean-field"] / 2


def test_a_guide_ties_with_its_copy_from_every_seed(curved):
    class Copy(MeanField):
        def __init__(self, *parts):
            torch.rand(1)  # the same family from other first weights
            super().__init__(*parts)

    found = compare_guides(*curved, ["mean-field", "mean-field", Copy], repeats=5, **QUICK)
    assert list(found.table.index) == ["mean-field", "mean-field (2)", "Copy"]
    assert found.repeats.verdict.str.endswith("tie").all()
    assert "cannot be told apart" in found.verdict
    assert "of 5 seeds" in found.verdict


def plain_guide(x):
    weight = pyro.param("weight", torch.zeros(x.shape[1], 2))
    scale = pyro.param("scale", torch.ones(2), constraint=dist.constraints.positive)
    with pyro.plate("data", len(x)):
        pyro.sample("z", dist.Normal(x @ weight, scale).to_event(1))


class Diverging(MeanField):
    def family(self, h):
        return super().family(h * (math.inf if self.training and h.requires_grad else 1))


def test_a_plain_function_is_measured_and_a_diverging_guide_spoils_nothing(linear, tmp_path):
    vae, train, test = linear
    found = compare_guides(vae, train, test, [Diverging, plain_guide, "mean-field+refined"])
    assert found.table.gap["plain_guide"] == pytest.approx(found.table.gap.iloc[2], abs=0.03)
    assert "finite" in found.table.failure["Diverging"]
    assert "diverged" in found.verdict.kinds
    assert not list(pyro.get_param_store())

    own = vae.with_guide(plain_guide, train)
    own.save(tmp_path / "own")
    with pytest.raises(InputError, match="your own guide, plain_guide"):
        load(tmp_path / "own")
    assert load(tmp_path / "own", guide=plain_guide).score(test) == own.score(test)


def test_retraining_is_labelled_as_a_comparison_of_models(curved):
    found = compare_guides(*curved, ["mean-field", "full-rank"], retrain=True, **QUICK)
    assert found.compares_models
    assert "models, each trained with its own guide" in found.verdict
    assert found.table.log_evidence.nunique() == 2


class TooWide(Guide):
    def size(self):
        return 3

    def family(self, h):
        return dist.Normal(h, 1).to_event(1)


def test_what_cannot_be_compared_is_refused_with_the_reason(curved):
    vae, train, test = curved
    with pytest.raises(InputError, match="point mass"):
        compare_guides(Autoencoder(2, max_epochs=1).fit(train), train, test)
    for guide, reason in [(TooWide, r"event shape \(3,\)"), ("exact", "linear"), ("x", "Unknown")]:
        with pytest.raises(InputError, match=reason):
            compare_guides(vae, train, test, ["flow", guide])


def test_the_command_reports_on_a_saved_model(curved, tmp_path, capsys):
    vae, train, _ = curved
    vae.save(tmp_path / "vae")
    np.save(tmp_path / "rows.npy", train[:200])
    words = ["compare-guides", tmp_path / "rows.npy", "--from", tmp_path / "vae", "--out"]
    with pytest.raises(SystemExit, match="0"):
        main([*map(str, words), str(tmp_path / "out"), "--guides", "mean-field+refined"])
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert not summary["failures"]
    assert 0 < summary["tables"]["guides"]["mean-field+refined"]["gap"] < 0.1
    assert "already fitted" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main([*map(str, words), str(tmp_path / "out"), "--guides", "best"])
    assert "Unknown guide 'best'" in capsys.readouterr().err
