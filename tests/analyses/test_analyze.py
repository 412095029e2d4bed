import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright

import statenc
from statenc import InputError
from statenc.analyses.report import build

SCRIPT, MATH, FORMULA = "<script>alert(1)</script>", "$x_{$", "=1+1"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


@pytest.fixture(scope="module")
def table():
    """Two groups far apart, under names that a page, a plot or a spreadsheet could mistake."""
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=200)
    numbers = rng.normal(size=(200, 3)) + 12 * group[:, None]
    numbers[::25, 0] = np.nan
    return pd.DataFrame(numbers, np.zeros(200), [SCRIPT, MATH, "plain"]).assign(
        kind=rng.choice([FORMULA, MATH, "other"], 200),
        constant=1,
        group=np.array([MATH, SCRIPT])[group],
        unwanted=rng.normal(size=200),
    )


@pytest.fixture(scope="module")
def analysis(table, tmp_path_factory):
    quick = {"n_components": 2, "hidden": (8,), "max_epochs": 5}
    models = {
        "gmm": statenc.GaussianMixture(2, "diag"),
        "factor": statenc.FactorModel(1),
        "denoising": statenc.DenoisingAutoencoder(**quick),
        "vae": statenc.VAE(**quick),
        "broken": statenc.FactorModel(50),
    }
    out = tmp_path_factory.mktemp("analyze") / "analysis"
    return statenc.analyze(table, out, "group", exclude=["unwanted"], models=models)


def read(analysis, name):
    return pd.read_csv(analysis.folder / "tables" / f"{name}.csv", index_col=0)


def test_models_share_one_schema_from_the_training_rows(analysis, table):
    (schema,) = {id(model.schema_): model.schema_ for model in analysis.models.values()}.values()
    assert schema.fitted == (SCRIPT, MATH, "plain", "kind")
    assert schema.n_rows == 150
    train = table[~analysis.held_out]
    assert_allclose(analysis.models["factor"].mean_[2], train.plain.mean(), atol=1e-3)


def test_scores_are_the_saved_models_on_the_held_out_rows(analysis, table):
    held = (read(analysis, "split").side == "test").to_numpy()
    test, rows = table[held], read(analysis, "scores_by_row")
    assert_allclose(rows.mean(), read(analysis, "scores").log_evidence)
    assert set(rows) == {"gmm", "factor", "vae", "independent"}
    assert analysis.ranking.recommended == "gmm"
    for name, scores in rows.items():
        saved = statenc.load(analysis.folder / "models" / name)
        assert_allclose(saved.score_samples(test), scores[held], rtol=1e-6)
    assert statenc.load(analysis.folder / "models" / "recommended").schema_.n_rows == 200
    hidden = read(analysis, "hidden_cells").hidden_cell_error["denoising"]
    assert_allclose(hidden, -analysis.models["denoising"].score(test))


def test_the_three_readings_agree(analysis):
    elbo = read(analysis, "elbo")
    assert_allclose(elbo.log_evidence - elbo.gap, elbo.elbo)
    assert_allclose(elbo.reconstruction - elbo.rate, elbo.elbo)
    assert_allclose(elbo.energy + elbo.entropy, elbo.elbo)
    assert_allclose(elbo.gap[["gmm", "factor"]], 0, atol=1e-8)
    assert list(read(analysis, "guides").index) == ["mean-field", "full-rank", "flow"]


def test_the_summary_is_strict_json(analysis):
    text = (analysis.folder / "summary.json").read_text("utf-8")
    summary = json.loads(text, parse_constant=pytest.fail)
    assert summary == analysis.summary
    assert summary["data"]["held_out_rows"] == 50
    assert list(summary["data"]["set_aside"]) == ["constant"]
    agreement = summary["tables"]["agreement_gmm"]["gmm"]
    assert agreement["adjusted_rand"] == agreement["purity"] == 1
    assert build._strict([np.float32("nan"), -np.inf, np.int8(3)]) == [None, None, 3]


def test_the_page_stands_alone_and_shows_text_as_text(analysis):
    page = Page(analysis.page)
    assert "script" not in {tag for tag, _ in page.tags}
    assert all(text in page.text for text in (SCRIPT, MATH, FORMULA))
    assert all(source.startswith("data:image/png") for source in page.values("src"))
    assert len(list(filter(None, page.values("alt")))) == len(page.values("src"))
    assert set(page.values("href")) - {"data:,"} <= {f"#{name}" for name in page.values("id")}
    assert set(page.values("id")) == {"findings", *build.SECTIONS} - {"images"}
    assert all((analysis.folder / n).exists() for n in re.findall(r"tables/\w+\.csv", page.text))
    assert f"−{-read(analysis, 'scores').difference['factor']:.3f}" in page.text
    for caveat in ("missing at random", "independent of z", "excluded", "No model saw it"):
        assert caveat in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_text_as_text_and_asks_for_nothing(analysis):
    requests, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: errors.append(problem))
        page.goto(analysis.page.as_uri())
        text = page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()
    assert all(word in text for word in (SCRIPT, MATH, FORMULA))
    assert [url for url in requests if not url.startswith("data:")] == [analysis.page.as_uri()]
    assert not errors


def test_a_spent_budget_skips_steps_and_says_so(table, tmp_path):
    models = {"factor": statenc.FactorModel(1), "vae": statenc.VAE(max_epochs=10**6)}
    models["vae"].set_params(validation_fraction=0)  # nothing but the budget can stop it
    found = statenc.analyze(table, tmp_path / "out", budget=6, models=models)
    assert not found.failures
    assert "Comparing guides" in found.summary["skipped"]
    assert not found.models["vae"].converged_
    assert "To keep the budget" in Page(found.page).text


def test_a_family_that_fails_says_so_and_the_rest_stands(analysis):
    assert list(analysis.failures) == ["Fitting broken"]
    assert "Fitting broken failed. n_components=50 is more than" in Page(analysis.page).text


def test_the_tree_holds_the_held_out_rows(analysis, table):
    with xr.open_datatree(analysis.folder / "posterior.nc") as tree:
        assert tree.attrs["model"] == "gmm"
        assert_allclose(tree["observed_data"]["plain"], table.plain[analysis.held_out])


def test_a_section_that_fails_says_so(analysis, table, tmp_path, monkeypatch):
    def broken(subject):
        yield "So far so good."
        raise ZeroDivisionError("no rows")

    sections = {"scores": build.SECTIONS["scores"], "broken": ("Broken", broken)}
    monkeypatch.setattr(build, "SECTIONS", sections)
    model, test = analysis.models["gmm"], table[analysis.held_out]
    written = statenc.report(model, test, tmp_path / "report")
    assert written.failures == {"Writing 'Broken'": "ZeroDivisionError: no rows"}
    assert all(text in Page(written.page).text for text in ("So far so good", "not be finished"))
    assert_allclose(read(written, "scores").log_evidence["gmm"], model.score(test))


def test_a_failed_run_leaves_the_previous_folder_whole(analysis, table):
    before = analysis.page.read_bytes()
    with pytest.raises(InputError, match="n_components=50"):
        statenc.analyze(table, analysis.folder, models={"broken": statenc.FactorModel(50)})
    assert analysis.page.read_bytes() == before
    assert [path.name for path in analysis.folder.parent.iterdir()] == ["analysis"]


def test_images_get_pictures_and_bring_their_label(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, 4, 3), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", x=pixels, y=np.arange(60) % 2)
    models = {"factor": statenc.FactorModel(3)}
    found = statenc.analyze(tmp_path / "images.npz", tmp_path / "out", models=models)
    assert not found.failures
    assert found.summary["data"]["label"] == "label"
    assert found.summary["data"]["fitted_columns"] == 12
    assert "images" in Page(found.page).values("id")
    assert "mean of the pixels" in read(found, "checks").index


@pytest.mark.parametrize("spell", [int, "P{}".format])
def test_a_repeated_identifier_keeps_its_rows_together(spell, tmp_path):
    rng, patient = np.random.default_rng(0), np.arange(200) // 5
    table = pd.DataFrame(rng.normal(size=(40, 2))[patient] + 0.1 * rng.normal(size=(200, 2)))
    table["patient_id"] = list(map(spell, patient))
    table["event"] = np.where(rng.random(200) < 0.5, None, rng.choice(["fall", "fever"], 200))
    found = statenc.analyze(table, tmp_path / "out", models={"factor": statenc.FactorModel(1)})
    assert not set(patient[found.held_out]) & set(patient[~found.held_out])
    assert "patient_id" not in found.recommended.schema_.fitted
    assert "'patient_id' decided" in str(found) and "Many cells of event are blank" in str(found)
