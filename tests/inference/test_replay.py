import itertools
import shutil

import numpy as np
import pytest
import torch
from pyro.infer import Trace_ELBO
from torch.testing import assert_close

from oracles.pairs import mixed_rows, pair
from statenc.inference.isolation import isolated
from statenc.inference.objectives import Elbo
from statenc.inference.replay import Replay


@pytest.mark.parametrize("name", ["mean-field", "full-rank", "flow"])
@pytest.mark.parametrize("draws", [1, 3])
def test_replayed_step_has_the_loss_and_gradients_of_pyro(name, draws):
    with isolated():
        model, guide = pair(name)
        parameters = [*model.parameters(), *guide.parameters()]

        def step(elbo, *batch):
            loss = elbo.differentiable_loss(model, guide, *batch)
            return loss.detach(), *torch.autograd.grad(loss, parameters)

        ours = Elbo(draws)
        theirs = Trace_ELBO(draws, max_plate_nesting=1, vectorize_particles=draws > 1)
        replay = Replay(lambda *batch: step(ours, *batch), [model, guide])
        for seed in range(7):  # calls 3, 5, 6 and 7 run from the recording alone
            batch = mixed_rows(model, 16)
            torch.manual_seed(seed)
            found = replay(*batch)
            torch.manual_seed(seed)
            assert_close(found, step(theirs, *batch), atol=1e-4, rtol=1e-4)
            for parameter, gradient in zip(parameters, found[1:], strict=True):
                parameter.data -= 1e-3 * gradient
    assert replay.eager_because is None


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return (x * (2 if self.calls > 9 else 1),)


UNSAFE = {
    "branch": lambda x: (x * 2 if x.sum() > 20 else x,),
    "list": lambda x: (x * 2 if sum(x.tolist()) > 20 else x,),
    "numpy": lambda x: (x * 2 if x.numpy().sum() > 20 else x,),
    "shape": lambda x: (x.sum() / (1 + len(x[x > 8])),),
}


@pytest.mark.parametrize("step", UNSAFE.values(), ids=UNSAFE)
def test_a_step_that_looks_at_its_data_runs_eagerly(step):
    replay = Replay(step)
    for value in range(15):
        x = torch.full((2,), float(value))
        assert_close(replay(x), step(x))
    assert replay.eager_because


def test_a_step_that_counts_its_calls_runs_eagerly():
    module = Counting()
    replay = Replay(module, [module])
    assert [replay(torch.ones(1))[0].item() for _ in range(15)][-3:] == [2, 2, 2]


def test_a_step_with_numpy_noise_runs_eagerly():
    rng = np.random.default_rng(0)
    replay = Replay(lambda x: (x + rng.normal(),))
    assert len({replay(torch.zeros(1))[0].item() for _ in range(15)}) == 15


def test_a_new_batch_size_gets_its_own_recording():
    replay = Replay(lambda x: (x.sum() / len(x),))
    for size in itertools.islice(itertools.cycle([4, 7]), 12):
        assert replay(torch.arange(float(size)))[0] == (size - 1) / 2
    assert replay.eager_because is None


def test_layers_that_write_in_place_are_replayed_faithfully():
    network = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU(True), torch.nn.Dropout()
    )

    def step(x):
        total = torch.zeros(4)
        total[1:] += network(x).mean(0)[1:]
        return torch.autograd.grad(total.square().sum(), network[0].weight)

    replay = Replay(step, [network])
    for seed in range(7):
        x, before = torch.randn(9, 3), network[1].running_mean.clone()
        torch.manual_seed(seed)
        found = replay(x)
        assert not torch.equal(before, network[1].running_mean)
        torch.manual_seed(seed)
        assert_close(found, step(x))
    assert replay.eager_because is None


def noisy_step(weight):
    def step(x):
        with torch.enable_grad():
            loss = ((x + torch.randn_like(x)) @ weight).tanh().square().sum()
            return torch.autograd.grad(loss, weight)

    return step


@pytest.mark.parametrize("compiler", ["working", "missing"])
def test_a_long_run_is_compiled_if_it_can_be_and_gives_the_same(compiler, monkeypatch):
    from torch._inductor import config

    if compiler == "missing":
        monkeypatch.setattr(config.cpp, "cxx", ("no-such-compiler",))
    elif not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    weight = torch.randn(3, 2 if compiler == "working" else 5, requires_grad=True)
    replay = Replay(step := noisy_step(weight), planned=10**9)
    for seed in range(7):
        x = torch.randn(4, 3)
        torch.manual_seed(seed)
        found = replay(x)
        torch.manual_seed(seed)
        assert_close(found, step(x))
        weight.data -= 0.1 * found[0]
    (runner,) = replay.recordings.values()
    assert replay.eager_because is None
    assert ("_compiled" in runner.__qualname__) == (compiler == "working")


def test_a_literal_is_new_at_every_call():
    replay = Replay(lambda x: (torch.tensor([1.0, 2.0]).add_(x),))
    assert [replay(torch.ones(2))[0].tolist() for _ in range(7)] == [[2, 3]] * 7
    assert replay.eager_because is None


def test_a_step_may_look_at_fixed_data_but_not_at_what_it_changes():
    seen, count = torch.tensor([True, False, True]), torch.zeros(())
    replay = Replay(lambda x: (x[seen].sum() / int(seen.sum()),))
    assert [replay(torch.arange(3.0) + i)[0].item() for i in range(7)] == list(range(1, 8))
    assert replay.eager_because is None

    weight = torch.zeros(1, requires_grad=True)
    for step in (
        lambda x: (x * float(count > 9), count.add_(1)),
        lambda x: (x * float(weight.detach() > 9),),
        lambda x: (x * float(weight.data > 9),),
        lambda x: (x * float(torch.empty(1).normal_() > 9),),
    ):
        replay = Replay(step)
        replay(torch.ones(1))
        assert replay.eager_because
