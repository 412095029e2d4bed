"""What the studies share: their command line, and the treatment of grey pixels."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import Bernoulli

import statenc

QUICK_ROWS = 1000


class Result(NamedTuple):
    table: pd.DataFrame
    remark: str = ""
    figure: Figure | None = None


class Pixels(statenc.Likelihood):
    """Sigmoid outputs under cross-entropy. It is a probability only for pixels of 0 or 1."""

    kinds = ("proportion",)

    def forward(self, h: Tensor) -> Bernoulli:
        return Bernoulli(logits=h, validate_args=False)

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        return x.mean(0).logit(eps=1e-3)


def binarised(images: np.ndarray) -> np.ndarray:
    """One draw of each pixel, which is 1 with the probability that its grey gives."""
    return (np.random.default_rng(0).random(images.shape) < images).astype(np.float32)


def run(study: Callable[[Path, bool], Result], arguments: list[str] | None = None) -> None:
    """Run a study from the command line."""
    parser = argparse.ArgumentParser(description=study.__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data")
    parser.add_argument("--quick", action="store_true", help="a trial of a few seconds")
    parser.add_argument("--out", type=Path, help="a new folder for the table and any picture")
    options = parser.parse_args(arguments)
    out, start = options.out, time.process_time()
    try:
        if out and out.exists():
            raise statenc.InputError(f"{out} already exists; choose another name with --out.")
        table, remark, figure = study(options.data, options.quick)
        print(table.to_string(na_rep="", float_format="{:.3f}".format))
        if remark:
            print(f"\n{remark}\n")
        print(f"It took {(time.process_time() - start) / 60:.1f} minutes of processor time.")
        if options.quick:
            print("The published figures are those of a full run; leave out --quick for one.")
        if out:
            out.mkdir(parents=True)
            table.to_csv(out / "table.csv")
            if figure:
                figure.savefig(out / "figure.png")
    except (statenc.InputError, OSError) as error:
        parser.exit(2, f"{error}\n")
