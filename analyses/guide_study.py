"""The measurements behind a comparison of guides: of each guide, and of the model they share."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from ..inference import ais, calibration, references
from ..inference.isolation import isolated
from ..inference.log_weights import measure
from ..inference.refine import refine
from ..ppl_models.data import Batch
from ..ppl_models.errors import FitError, InputError
from ..ppl_models.guides import Guide, PerRow
from ..ppl_models.linear import LinearBayes, bayes_encoder
from ..ppl_models.story import Posterior
from .estimators.vae import VAE

FEWEST_SIMULATED, MOST_SIMULATED, BOUNDED_ROWS = 50, 200, 32
COVERAGE = {"coverage_50": 0.5, "coverage_90": 0.9}
MISSED_MODE = 0.05  # nats by which a lower bound must beat quadrature to be believed instead


@dataclass(frozen=True)
class Study:
    """One guide on the held-out rows. Log-densities are in the data's own units."""

    guide: Posterior
    rows: pd.DataFrame  # its readings
    best: pd.DataFrame  # those of q*, the best of its family for each row
    ranks: pd.DataFrame  # by simulated row


class Bench:
    """A frozen model and its held-out rows, with what is measured once for all its guides."""

    def __init__(self, vae: VAE, held: pd.DataFrame, reference: str, draws: int) -> None:
        self.vae, self.model, self.held, self.draws = vae, vae.model_, held, draws
        self.batch = vae.to_batch(held).to(vae.device)
        self.offset = vae.schema_.log_jacobian(held)
        self.wide = self.batch.values.shape[1] >= 256
        self.temperatures = ais.TEMPERATURES // (2 if self.wide else 1)
        self.bayes = bayes_encoder(self.model)
        suits = {"exact": self.bayes is not None, "quadrature": vae.n_components_ <= 2, "ais": True}
        possible = [name for name in suits if suits[name]]
        self.method = possible[0] if reference == "auto" else reference
        if self.method not in possible:
            raise InputError(
                f"The reference {reference!r} does not suit this model; "
                f"choose from auto, {', '.join(possible)}."
            )

    @cached_property
    def simulated(self) -> calibration.Simulated:
        with isolated(self.vae.seed_):
            n = min(MOST_SIMULATED, max(FEWEST_SIMULATED, len(self.held)))
            return calibration.simulate(self.model, n)

    @cached_property
    def reference(self) -> references.Reference:
        return self._reference(self.batch, draws=1)

    def _reference(self, batch: Batch, draws: int) -> references.Reference:
        with isolated(self.vae.seed_):
            if self.method == "exact" and self.bayes:
                return references.exact(self.model, self.bayes, batch, draws)
            if self.method == "quadrature":
                return references.quadrature(self.model, batch, draws)
            return ais.anneal(self.model, batch, draws, self.temperatures)

    @cached_property
    def bounds(self) -> pd.DataFrame | None:
        """Both bounds of AIS on log p(x), for each of a few simulated rows."""
        if self.method != "ais":
            return None
        z, x = (part[: BOUNDED_ROWS // (2 if self.wide else 1)] for part in self.simulated)
        with isolated(self.vae.seed_):
            bounds = (
                torch.stack(ais.bidirectional(self.model, z, x, self.temperatures), 1).cpu().numpy()
            )
        offset = self.vae.schema_.log_jacobian(self.vae.schema_.decode(x))
        return pd.DataFrame(bounds + offset[:, None], columns=["lower", "upper"])

    @torch.no_grad()
    def study(self, vae: VAE, seed: int) -> Study:
        """Measure the guide of `vae`, which shares this model."""
        with isolated(seed):
            start, guide = time.perf_counter(), vae._guide_for(self.batch)
            rows = best = self._readings(guide, seed)
            rows["milliseconds"] = 1000 * (time.perf_counter() - start) / len(rows)
            if not np.isfinite(rows.elbo).all():
                raise FitError("Its ELBO is not finite on some held-out rows.")
            if isinstance(vae.guide_, Guide) and not vae.refine:
                # Measured on the encoder's own noise, which then cancels in the amortization gap.
                best = self._readings(refine(self.model, vae.guide_, self.batch, seed + 1), seed)
            elif not isinstance(guide, PerRow | LinearBayes):
                best = rows * np.nan  # a plain function has no numbers to tune for each row
            on_simulated = vae._guide_for(Batch(self.simulated.x))
            ranks = calibration.ranks(self.model, on_simulated, self.simulated).cpu().numpy()
        names = [*vae.get_feature_names_out(), "log_likelihood"]
        return Study(guide, rows, best, pd.DataFrame(ranks, columns=names))

    def _readings(self, guide: Posterior, seed: int) -> pd.DataFrame:
        readings = asdict(measure(self.model, guide, self.batch, self.draws, seed))
        rows = pd.DataFrame({name: values.cpu() for name, values in readings.items()})
        rows[["elbo", "log_evidence"]] += self.offset[:, None]
        return rows.assign(log_evidence_error=(1 / rows.ess - 1 / self.draws).abs() ** 0.5)

    def _estimates(self, studies: Mapping[str, Study]) -> dict[str, pd.DataFrame]:
        """Every estimate of each row's log p(x), with its error. The reference comes first."""
        value, error = (part.cpu().numpy() for part in self.reference[:2])
        columns = {"log_evidence": value + self.offset, "log_evidence_error": error}
        found = {self.method: pd.DataFrame(columns)}
        for name, study in studies.items():
            found[f"sampling from {name}"] = study.rows[list(columns)]
            if study.best is not study.rows and study.best.elbo.notna().all():
                found[f"sampling from {name}, refined"] = study.best[list(columns)]
        return found

    def estimators(self, studies: Mapping[str, Study]) -> pd.DataFrame:
        """The estimators of log p(x), and the one that serves every guide.

        It is chosen by its mean, since a maximum for each row would be biased upwards.
        """
        found = self._estimates(studies)
        means = [
            (rows.log_evidence.mean(), pooled(rows.log_evidence_error)) for rows in found.values()
        ]
        table = pd.DataFrame(means, pd.Index(found, name="estimator"), ["log_evidence", "mc_se"])
        assured = table.log_evidence - 2 * table.mc_se
        assured.iloc[0] += {"exact": np.inf, "quadrature": MISSED_MODE, "ais": 0}[self.method]
        return table.assign(used=table.index == assured.idxmax())

    def gaps(self, studies: Mapping[str, Study]) -> dict[str, pd.DataFrame]:
        """Each guide's rows, with the gap split in two."""
        evidence = self._estimates(studies)[str(self.estimators(studies).used.idxmax())]

        def split(study: Study) -> pd.DataFrame:
            rows, best = study.rows, study.best
            central = 2 * np.abs(study.ranks.to_numpy()[:, :-1] - 0.5)
            return evidence.assign(
                **rows[["elbo", "elbo_error", "rate", "khat", "ess", "milliseconds"]],
                gap=evidence.log_evidence - rows.elbo,
                approximation_gap=evidence.log_evidence - best.elbo,
                amortization_gap=best.elbo - rows.elbo,
                refined_rate=best.rate,
                **{name: (central < level).mean() for name, level in COVERAGE.items()},
            )

        return {name: split(study) for name, study in studies.items()}

    def latents(self, study: Study) -> pd.DataFrame:
        with isolated(self.vae.seed_):
            activity, kl = calibration.latent_use(self.model, study.guide, self.batch)
        names = pd.Index(self.vae.get_feature_names_out(), name="latent")
        table = pd.DataFrame({"activity": activity.cpu(), "kl": kl.cpu()}, names)
        return table.assign(active=table.activity > calibration.ACTIVE)

    @torch.no_grad()
    def posteriors(self, studies: Mapping[str, Study], places: list[int]) -> pd.DataFrame:
        """Draws of z for some rows, from the true posterior and from each guide."""
        rows = torch.tensor(places)
        batch = self.batch.take(rows)
        costly = 40 if self.wide else 200  # each draw by AIS takes a chain
        found = {"true": self._reference(batch, costly if self.method == "ais" else 1000).z}
        with isolated(self.vae.seed_):
            for name, study in studies.items():
                posterior = study.guide.for_rows(rows).posterior(batch.values, batch.mask)
                found[name] = posterior.sample((1000,)).transpose(0, 1)
        found = {name: self.model.decoder.codes(z) for name, z in found.items()}
        parts = [pd.DataFrame(z[i].cpu().numpy()) for i in range(len(rows)) for z in found.values()]
        keys = [(row, name) for row in self.held.index[places] for name in found]
        draws = pd.concat(parts, keys=keys, names=["row", "source", "draw"])
        return draws.set_axis(self.vae.get_feature_names_out(), axis=1)


def pooled(errors: pd.Series) -> float:
    """The standard error of a mean over rows, from each row's own."""
    return float(np.sqrt(np.square(errors).mean() / len(errors)))
