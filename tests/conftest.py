import os
from pathlib import Path

import pandas as pd
import pyro
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def no_parameters_left_behind():
    """Calling a `model_` by hand fills Pyro's store, which other tests expect to find empty."""
    yield
    pyro.clear_param_store()


@pytest.fixture(scope="session")
def penguins_file():
    return Path(__file__).parents[1] / "examples" / "penguins.csv"


@pytest.fixture
def penguins(penguins_file):
    return pd.read_csv(penguins_file)


@pytest.fixture(scope="session")
def cases():
    """Synthetic tables on which other tools go wrong; cases.json holds the right values."""
    return Path(__file__).parent / "cases"
