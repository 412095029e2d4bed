import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from oracles.latents import linear_rows
from statenc import VAE, Autoencoder, FactorModel, GaussianMixture, InputError
from statenc.analyses.cli import main

GAUSSIAN = {  # each can be the true model of `linear_rows`
    "gmm": GaussianMixture(1, "full"),
    "factor": FactorModel(2, random_state=0),
    "vae": VAE(2, hidden=(), random_state=0),
}
ON_PENGUINS = {
    "gmm": GaussianMixture(3, "full", random_state=0),
    "factor": FactorModel(2, random_state=0),
    "vae": VAE(3, max_epochs=300, random_state=0),
    "autoencoder": Autoencoder(2, max_epochs=100, random_state=0),
}
TRAIN = linear_rows(3000)
MEAN, PRECISION = TRAIN.mean(0), np.linalg.inv(np.cov(TRAIN.T))


@pytest.fixture(scope="module", params=GAUSSIAN)
def gaussian(request):
    return clone(GAUSSIAN[request.param]).fit(TRAIN)


@pytest.fixture(scope="module")
def models(penguins_file):
    table = pd.read_csv(penguins_file)
    return {name: clone(model).fit(table) for name, model in ON_PENGUINS.items()}


def test_blanks_get_their_conditional_mean_and_spread(gaussian):
    rows = linear_rows(20, seed=1)
    covariance = np.linalg.inv(PRECISION[:3, :3])
    expected = MEAN[:3] - (rows[:, 3:] - MEAN[3:]) @ PRECISION[3:, :3] @ covariance
    rows[:, :3] = np.nan
    sd = np.sqrt(covariance.diagonal())
    assert np.abs((gaussian.impute(rows)[:, :3] - expected) / sd).max() < 0.3
    draws = np.array(gaussian.impute(rows, draws=200))
    assert (draws[..., 3:] == rows[:, 3:]).all()
    assert_allclose((draws[..., :3] - expected).std((0, 1)), sd, rtol=0.1)


def test_explain_gives_half_the_squared_z_score_given_the_rest(gaussian):
    rows = linear_rows(10, seed=1)
    rows[:, 2] += 2
    drawn = gaussian.sample(400_000, random_state=0)
    precision = np.linalg.inv(np.cov(drawn.T))
    expected = np.square((rows - drawn.mean(0)) @ precision) / precision.diagonal() / 2
    assert_allclose(gaussian.explain(rows), expected, rtol=0.05, atol=0.15)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_tail_probabilities_are_uniform_and_blanks_alone_are_not_strange(unit):
    model = GaussianMixture(1, "full").fit(unit * TRAIN)
    with pytest.raises(InputError, match="calibrate"):
        model.tail_probability(TRAIN)
    model.calibrate(unit * linear_rows(2000, seed=1))
    rows = unit * linear_rows(2000, seed=2)
    assert (model.tail_probability(rows) < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    blanks = np.where(np.random.default_rng(0).random(rows.shape) < 0.5, np.nan, rows)
    assert (model.tail_probability(blanks) < 0.05).mean() < 0.05
    assert model.anomaly_score(blanks).mean() == pytest.approx(
        model.anomaly_score(rows).mean(), abs=0.3
    )


@pytest.mark.parametrize("name", ON_PENGUINS)
def test_impute_keeps_everything_but_the_blanks(models, penguins, name):
    table = penguins.astype({"sex": "category", "body_mass_g": "Int64", "bill_depth_mm": "float32"})
    table = table[table.columns[::-1]].assign(note="=1+1").set_axis(np.arange(344) // 2)[::-1]
    table.iloc[0, table.columns.get_loc("island")] = "Atlantis"
    filled = models[name].impute(table)
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert filled.body_mass_g.between(2500, 6500).all()


@pytest.mark.parametrize("name", ["gmm", "vae"])
def test_categories_are_guessed_and_rows_follow_what_is_given(models, penguins, name):
    guessed = models[name].impute(penguins.assign(species=np.nan)).species
    assert (guessed == penguins.species).mean() > 0.95
    drawn = models[name].sample(300, given={"species": "Gentoo"})
    assert (drawn.species == "Gentoo").all()
    assert drawn.dtypes.equals(penguins.dtypes)
    gentoo = penguins.body_mass_g[penguins.species == "Gentoo"]
    assert drawn.body_mass_g.mean() == pytest.approx(gentoo.mean(), rel=0.05)
    assert drawn.body_mass_g.std() == pytest.approx(gentoo.std(), rel=0.3)
    for given, reason in [({"species": "Emperor"}, "never held"), ({"wings": 2}, "no fitted")]:
        with pytest.raises(InputError, match=reason):
            models[name].sample(5, given)


@pytest.mark.parametrize("name", ON_PENGUINS)
def test_a_mistyped_cell_is_found(models, penguins, name):
    rows = penguins[:60].copy()
    rows.loc[7, "bill_depth_mm"] = 31.0
    assert models[name].anomaly_score(rows).idxmax() == 7
    assert models[name].explain(rows).loc[7].idxmax() == "bill_depth_mm"
    assert np.isnan(models[name].explain(rows).loc[3, "sex"])


def test_a_known_sum_fills_blanks_and_flags_rows_that_break_it(cases):
    table = pd.read_csv(cases / "total_column.csv").assign(version=7)
    model, rows = GaussianMixture(2, "full", random_state=0).fit(table), table[:5].astype(float)
    rows.loc[0, "parts"] = rows.loc[1, "total"] = rows.loc[2, "version"] = np.nan
    assert_allclose(model.impute(rows), table[:5], rtol=1e-9)
    rows.loc[3, "total"] += 1000
    rows.loc[4, "version"] = 8
    scores, usual = model.anomaly_score(rows), model.anomaly_score(table).max()
    assert list(scores > usual) == [False, False, False, True, True]
    assert list(model.explain(rows)[3:].idxmax(axis=1)) == ["total", "version"]


def test_the_commands_give_the_same_answers(models, penguins, penguins_file, tmp_path, capsys):
    model = models["gmm"]
    model.save(tmp_path / "gmm")

    def run(command, *words):
        with pytest.raises(SystemExit, match="0"):
            main([command, str(tmp_path / "gmm"), *map(str, words)])
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    # In text, a filled cell has as many decimals as the others in its column.
    typed = model.impute(penguins).round(1).astype({"flipper_length_mm": int, "body_mass_g": int})
    pd.testing.assert_frame_equal(run("impute", penguins_file), typed)
    pd.testing.assert_frame_equal(run("explain", penguins_file), model.explain(penguins))
    assert run("explain", penguins_file, "--keep", "sex")["sex (kept)"].equals(penguins.sex)
    assert run("impute", penguins_file, "--draws", 2).draw.tolist() == [1] * 344 + [2] * 344
    tails = run("score", penguins_file, "--reference", penguins_file).tail_probability
    assert tails.min() == pytest.approx(2 / 345)
    drawn = run("sample", "-n", 9, "--given", "sex=female", "--given", "body_mass_g=5000")
    assert drawn[["sex", "body_mass_g"]].to_numpy().tolist() == [["female", 5000]] * 9


def test_a_date_counts_its_error_in_days():
    days = np.random.default_rng(0).integers(100, size=50)
    table = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    errors = GaussianMixture(1).fit(table).reconstruction_error(table)
    assert_allclose(errors, np.square(days - days.mean()), atol=1e-6)


def test_explain_covers_every_cell_of_a_wide_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2005, 2)) @ rng.normal(size=(2, 20)) + 0.5 * rng.normal(size=(2005, 20))
    vae, rows = VAE(2, hidden=(), max_epochs=30, random_state=0).fit(x[5:]), x[:5]
    rows[:, 7] += 3
    drawn = vae.sample(100_000, random_state=0)
    precision = np.linalg.inv(np.cov(drawn.T))
    expected = np.square((rows - drawn.mean(0)) @ precision) / precision.diagonal() / 2
    assert_allclose(vae.explain(rows), expected, rtol=0.1, atol=0.2)


def test_a_filled_cell_of_text_keeps_its_columns_decimal_comma():
    amounts = [f"{i}.100,5" for i in range(1, 40)]
    table = pd.DataFrame({"a": [*amounts, None], "b": np.sin(np.arange(40))})
    model = FactorModel(0).fit(table)
    filled = model.impute(table)
    assert filled.a[:39].tolist() == amounts
    assert model.to_batch(filled).values[-1, 0] == pytest.approx(0, abs=1e-9)  # the mean


def test_made_up_cells_stay_on_their_scales():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 1)) + 0.3 * rng.normal(size=(400, 4))
    table = pd.DataFrame(
        {
            "item": (4 + 2 * z[:, 0]).round().clip(1, 6),
            "humidity": (90 + 15 * z[:, 1]).round(1).clip(max=100),
            "rain": z[:, 2].clip(0).round(2),
            "lab": np.exp(z[:, 3]).round(2) + 0.1,
        }
    )
    model = FactorModel(1).fit(table)
    holes = table.mask(rng.random(table.shape) < 0.3)
    for made in (model.sample(3000), model.impute(holes), model.impute(holes, draws=1)[0]):
        assert made.item.between(1, 6).all()
        assert made.humidity.max() <= 100 and made.rain.min() >= 0 and made.lab.min() > 0
    assert model.sample(3000).humidity.min() < table.humidity.quantile(0.01)  # an open end


def test_a_new_category_is_only_rare_among_many():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.integers(30, size=600), "sex": rng.choice(["f", "m"], 600)})
    table = table.assign(town="t" + table.town.astype(str), x=rng.normal(size=600))
    rows = pd.DataFrame({"town": ["new", "t1"], "sex": ["f", "new"], "x": 0.0})
    town, sex = FactorModel(0).fit(table).anomaly_score(rows)
    assert town < 20 < 10_000 < sex
