"""The studies' quick modes, on scikit-learn's 8 × 8 digits in place of each set of images."""

import gzip

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import xlogy
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from statenc.analyses.studies import burda, cremer, data, faithful, hinton, kingma, vincent
from statenc.analyses.studies.shared import binarised, run

DIGITS = load_digits()
IMAGES = (DIGITS.images * 255 / 16).round().astype(np.uint8)
TRAIN, TEST = slice(1000), slice(1000, 1300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    parts = {"x_train": IMAGES[TRAIN], "y_train": DIGITS.target[TRAIN]}
    np.savez(folder / "mnist.npz", **parts, x_test=IMAGES[TEST], y_test=DIGITS.target[TEST])
    np.savez(folder / "frey_faces.npz", images=IMAGES[:600, :, 1:7])
    header = np.array([2051, *IMAGES.shape], ">u4").tobytes()
    (folder / data.FASHION).write_bytes(gzip.compress(header + IMAGES.tobytes()))
    eruptions = np.random.default_rng(0).normal([[2, 55], [4.3, 80]] * 100, [0.3, 6])
    pd.DataFrame(eruptions, columns=["a", "b"]).to_csv(folder / "faithful.csv", index=False)
    return folder


def independent_pixels(images):
    """The highest mean log p(x) of any model that ignores z."""
    p = images.mean(0)
    return (xlogy(p, p) + xlogy(1 - p, 1 - p)).sum()


def test_hinton(folder):
    errors = hinton.study(folder, quick=True).table.test
    pixels = IMAGES.reshape(-1, 64) / 255
    pca, test = PCA(30).fit(pixels[TRAIN]), pixels[TEST]
    expected = np.square(test - pca.inverse_transform(pca.transform(test))).sum(1).mean()
    assert_allclose(errors["PCA"], expected, rtol=1e-3)
    assert errors["autoencoder"] < test.var(0).sum() / 4
    assert errors["autoencoder, shifted images"] < test.var(0).sum() / 2


def test_a_shift_is_one_pixel_at_most():
    dots = torch.zeros(200, 5, 5)
    dots[:, 2, 2] = 1
    places = hinton.shifted(dots.flatten(1)).view(-1, 5, 5).nonzero()[:, 1:]
    assert places.unique(dim=0).tolist() == [[1, 2], [2, 1], [2, 2], [2, 3], [3, 2]]


def test_vincent(folder):
    assert (vincent.study(folder, quick=True).table["mean"] < 15).all()  # guessing misreads 90%


def test_kingma(folder, tmp_path):
    run(kingma.study, [str(folder), "--quick", "--out", str(tmp_path / "new")])
    bounds = pd.read_csv(tmp_path / "new" / "table.csv", index_col=[0, 1])["test ELBO"]
    assert bounds["Frey faces", 10] > bounds["Frey faces", 2]
    assert (bounds["MNIST"] > independent_pixels(binarised(IMAGES[TEST] / 255)) - 1).all()
    assert (tmp_path / "new" / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_burda(folder):
    table = burda.study(folder, quick=True).table
    assert (-table["test NLL"] > independent_pixels(binarised(IMAGES[TEST] / 255))).all()
    assert table["active units"].between(1, 10).all()


def test_cremer(folder):
    assert_allclose(data.fashion_mnist(folder), IMAGES / 255, rtol=1e-6)
    table = cremer.study(folder, quick=True).table
    gaps = table.loc[["approximation gap", "amortization gap"]]
    assert (gaps > 0).all(axis=None)
    assert_allclose(gaps["published mean-field"], [2.7, 5.7])


def test_faithful(folder):
    ours, rows = faithful.study(folder, quick=True).table.loc["statenc"], data.faithful(folder)
    peer = GaussianMixture(2, covariance_type="tied", tol=1e-8, random_state=0).fit(rows)
    assert (ours.structure, ours.components) == ("tied", 2)
    assert_allclose(ours.BIC, peer.bic(rows), atol=0.01)


@pytest.mark.parametrize("module", [burda, cremer, faithful, hinton, kingma, vincent])
def test_absent_data_gets_its_source(module, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(data, "DEBIAN_FASHION", tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run(module.study, [str(tmp_path)])
    said = capsys.readouterr().err
    assert any(source in said for source in data.SOURCES.values())


def test_an_existing_folder_is_refused(folder, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(faithful.study, [str(folder), "--out", str(folder)])
    assert "already exists" in capsys.readouterr().err
