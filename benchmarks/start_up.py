"""The wait for a command, beside the imports that it could hardly do without.

help   `statenc --help` against importing torch.
score  `statenc score` on the 344 penguins, with a mixture and with a VAE, against importing torch,
       Pyro, pandas and scikit-learn. That is the bare `sklearn` package, without an estimator.

Each is a whole process. They take turns, after one round that warms the file cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from contest import parser, ratio, spread, table

PROGRAM = Path(sys.executable).with_name("statenc")
TABLE = Path(__file__).parents[1] / "examples" / "penguins.csv"
MODELS = {"gmm": [], "vae": ["--epochs", "5"]}


def run(command):
    """The seconds and the peak memory, in GB, of a command."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def contest(title, ours, modules, rounds):
    commands = {f"import {modules}": [sys.executable, "-c", f"import {modules}"], **ours}
    results = np.array([[run(command) for command in commands.values()] for _ in range(rounds + 1)])
    seconds, memory = results[1:].T
    rows = [
        {
            "": name,
            "seconds": spread(seconds[j]),
            "peak GB": f"{memory[j].max():.2f}",
            "of the imports' time": ratio(seconds[j], seconds[0]) * (name in ours),
        }
        for j, name in enumerate(commands)
    ]
    table(title, rows)


def main():
    options = parser(__doc__, ["help", "score"]).parse_args()
    rounds = 1 if options.quick else 5
    if "help" in options.only:
        contest("Start-up: help", {"statenc --help": [PROGRAM, "--help"]}, "torch", rounds)
    if "score" in options.only:
        with tempfile.TemporaryDirectory() as folder:
            ours = {}
            for model, settings in MODELS.items():
                out, fit = Path(folder, model), [PROGRAM, "fit", TABLE, "--components", "3"]
                run([*fit, "--model", model, "--out", out, *settings])
                ours[f"statenc score, {model}"] = [PROGRAM, "score", out, TABLE]
            contest("Start-up: score", ours, "torch, pyro, pandas, sklearn", rounds)


if __name__ == "__main__":
    main()
