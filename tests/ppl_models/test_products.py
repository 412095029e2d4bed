import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from statenc.ppl_models.products import Loops, Products


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.integers(1, 19), st.sampled_from([0.0, 0.05, 1.0]), st.booleans())
def test_both_ways_give_numpys_sums(n, d, share, tied):
    rng = np.random.default_rng(n)
    x, mean = rng.normal(size=(n, d)) + 1e6, rng.normal(size=(2, 3, d)) + 1e6
    lower = np.tril(rng.normal(size=(2, 1 if tied else 3, d, d)))
    r = rng.random((2, 3, n)) * np.where(rng.random((2, 3, n)) < share, 1, 1e-170)
    c = x - mean[:, :, None]
    tensor = torch.from_numpy
    for way in (Loops(tensor(x), tensor(mean)), Products(tensor(c).mT)):
        assert_allclose(way.squares(tensor(lower)), np.square(c @ lower.mT).sum(-1), rtol=1e-10)
        first, second = (s.numpy() for s in way.moments(tensor(r)))
        error = 1e-11 * r.sum(-1).max()
        assert_allclose(first, np.einsum("skn,sknd->skd", r, c), rtol=0, atol=error)
        assert_allclose(second, np.einsum("skn,sknd,skne->skde", r, c, c), rtol=0, atol=error)
