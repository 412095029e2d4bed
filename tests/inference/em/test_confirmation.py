"""The count and the structure are confirmed on all rows, whatever a sample suggested."""

import numpy as np
import pytest
import torch
from sklearn import mixture
from sklearn.datasets import make_blobs

from oracles.mixtures import NUMBER
from statenc import GaussianMixture
from statenc.inference.datasets import Dataset
from statenc.inference.em.candidates import Candidate, Problem
from statenc.inference.em.confirmation import Confirmation
from statenc.inference.em.starts import clustered
from statenc.inference.isolation import isolated
from statenc.ppl_models.covariances import STRUCTURES
from statenc.ppl_models.data import Batch
from statenc.ppl_models.mixture import Mixture

CENTRES = np.array([[0, 0], [9, 0], [0, 9], [9, 9]])


def round_groups(shares, n, seed=0):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.choice(len(shares), n, p=shares)] + rng.normal(size=(n, 2))


@pytest.mark.parametrize("criterion", ["bic", "icl"])
@pytest.mark.parametrize("wrong", [("full", 7), ("spherical", 2), ("tied", 3)])
def test_a_wrong_finalist_is_merged_split_and_recast_to_the_truth(wrong, criterion):
    X = round_groups([0.5, 0.3, 0.19, 0.01], 25_000)
    rows = Batch(torch.from_numpy(X))

    def build(name, k):
        return Mixture([NUMBER] * 2, k, STRUCTURES[name])

    names = ["EII", "spherical", "tied", "full"]
    problem = Problem(Dataset.of(rows), names, None, build, None, None, 1e-6, criterion)
    with isolated(0):
        model = build(*wrong)
        [start] = clustered(model, rows.take(slice(300)), 1)
        finalist = Candidate(*wrong, model.n_parameters, start, rows=300)
        best = Confirmation(problem, [finalist]).confirm()[0]
    assert (best.key, best.rows) == (("EII", 4), len(X))
    # One variance for all four components saves three parameters, and loses next to nothing.
    peer = mixture.GaussianMixture(4, covariance_type="spherical", means_init=CENTRES).fit(X)
    assert best.bic == pytest.approx(peer.bic(X) - 3 * np.log(len(X)), abs=12)


@pytest.mark.parametrize("seed", [2, 4])
def test_three_blobs_of_a_large_table_get_three_components(seed):
    X, _ = make_blobs(200_000, 5, centers=3, random_state=seed)
    fit = GaussianMixture(random_state=0).fit(X)
    assert (fit.n_components_, fit.covariance_type_) == (3, "EEI")
    assert fit.selection_.bic.idxmin() == 0


@pytest.mark.parametrize(("n", "share"), [(2000, 0.01), (100_000, 0.001)])
def test_a_small_group_gets_its_component(n, share):
    X = round_groups([0.5, 0.3, 0.2 - share, share], n)
    fit = GaussianMixture(covariance_type=["diag", "full"], random_state=0).fit(X)
    assert fit.n_components_ == 4
    assert np.linalg.norm(fit.means_[3] - CENTRES[3]) < 0.6
