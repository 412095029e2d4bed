import pytest
import torch

from statenc import InputError
from statenc.inference.batches import Shuffled
from statenc.inference.svi import Phase, Recipe, joint, train, variational_em
from statenc.ppl_models.data import Batch


def rows(n=50):
    return Shuffled(Batch(torch.arange(float(n))[:, None]), 16)


def test_an_epoch_visits_every_row_in_batches_of_one_size():
    batches = list(rows(49))
    assert [batch.n_rows for batch in batches] == [16] * 4
    assert torch.cat([batch.values for batch in batches]).unique().tolist() == list(range(49))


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
