from dataclasses import replace
from itertools import islice

import pytest
import torch

from statenc import InputError
from statenc.inference.batches import Shuffled, hold_out
from statenc.inference.datasets import Dataset
from statenc.inference.svi import Phase, Recipe, joint, train, variational_em
from statenc.ppl_models.data import Batch


def rows(n=50):
    return Shuffled(Dataset.of(Batch(torch.arange(float(n))[:, None])), 16)


def in_parts():
    parts = [Batch(x[:, None]) for x in torch.arange(49.0).split([20, 0, 3, 26])]
    whole = Dataset.of(Batch(torch.arange(49.0)[:, None]))
    return replace(whole, whole=False, sizes=[20, 0, 3, 26], read=parts.__getitem__)


def drawn(batches, steps):
    return torch.stack([batch.values[:, 0] for batch in islice(batches, steps)])


@pytest.mark.parametrize("new", [lambda: rows(49), lambda: Shuffled(in_parts(), 16)])
def test_each_epoch_visits_every_row_and_can_be_joined_at_any_step(new):
    found = drawn(batches := new(), 10)
    epochs = found.flatten()[: 3 * 49].view(3, 49)
    assert found.shape == (10, 16)
    assert (epochs.sort().values == torch.arange(49)).all()
    assert len(epochs.unique(dim=0)) == 3
    for step in range(10):
        assert drawn(batches.after(step), 10 - step).equal(found[step:])


def test_rows_held_out_from_parts_are_not_trained_on():
    training, held = hold_out(in_parts(), 0.5, 22)
    assert (training.n_rows, sum(training.sizes), held.n_rows) == (27, 27, 22)
    found = torch.cat([part.values for part in [*training, held]])
    assert found.flatten().sort().values.tolist() == list(range(49))


@pytest.mark.parametrize("schedule", [joint, variational_em])
def test_both_schedules_reach_the_optimum(schedule):
    a, b = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)

    def loss(done, x, *_):
        return (a - x / 49).square().mean() + (b + a).square().sum()

    run = train(loss, schedule([a], [b]), rows(), Recipe(800, 0.05))
    assert (a.item(), b.item()) == pytest.approx((0.5, -0.5), abs=0.03)
    assert run.converged


def test_early_stopping_keeps_the_best_state():
    a = torch.zeros(1, requires_grad=True)

    def scores():
        return 0.0, 0.0, -abs(a.item() - 1)  # training pulls on to 10

    run = train(
        lambda *_: (a - 10).square().sum(), [Phase([a])], rows(), Recipe(2000, 0.01), scores
    )
    assert run.checks[-1].step < 1000
    assert scores()[2] == max(check.criterion for check in run.checks) > -0.3


def test_a_loss_that_is_not_finite_is_an_error():
    a = torch.ones(1, requires_grad=True)
    with pytest.raises(InputError, match="stopped being finite"):
        train(lambda *_: a.log().sum(), [Phase([a])], rows(), Recipe(200, 0.5))
