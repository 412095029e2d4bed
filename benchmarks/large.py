"""Time and peak memory of streamed fits as the rows grow, and two ranks against one.

    python benchmarks/large.py [SCALE]

It writes 10 million rows of 50 numbers (4 GB of Parquet) to the temporary folder, which needs
twice that much room. SCALE multiplies the rows; below 0.7, the smallest table is not streamed.
Each fit is a new process, timed from opening the table to the fitted model.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from contest import ratio, spread

COLUMNS, CLUSTERS, FILES, ROWS_PER_FILE = 50, 5, 10, 1_000_000
SIZES = (1, 3, 10)  # in files
TORCHRUN = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"


def models():
    """Each makes a fixed number of passes, so that the work is proportional to the rows."""
    from statenc import VAE, GaussianMixture

    return {
        "mixture": GaussianMixture(CLUSTERS, "diag", n_init=6, max_iter=5, tol=0),
        "vae": VAE(8, max_epochs=1, batch_size=1024),
        "long em": GaussianMixture(CLUSTERS, "full", n_init=6, max_iter=30, tol=0),
    }


def write(folder, rows):
    """Folders of the first 1, 3 and 10 files. Each file is sorted by cluster."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(COLUMNS, CLUSTERS))
    for place in range(FILES):
        cluster = np.sort(random.integers(CLUSTERS, size=rows))
        columns = {f"x{j}": at[cluster] + random.normal(size=rows) for j, at in enumerate(centres)}
        file = folder / f"{place}.parquet"
        plain = {"compression": None, "use_dictionary": False, "row_group_size": 100_000}
        pq.write_table(pa.table(columns), file, **plain)
        for size in (size for size in SIZES if place < size):
            (folder / str(size)).mkdir(exist_ok=True)
            os.link(file, folder / str(size) / file.name)


def fit(name, path):
    model, start = models()[name].set_params(random_state=0), time.perf_counter()
    model.fit(path, checkpoint=f"{path}.checkpoint", distributed=True)
    seconds = time.perf_counter() - start
    # getrusage would count the parent's memory too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps([seconds, peak, model.history_.train.iloc[-1]]))


def measured(name, path, ranks=0):
    """With `ranks`, that many processes of one thread each."""
    launch = f"{TORCHRUN} --local-addr 127.0.0.1 --nproc-per-node {ranks}".split() if ranks else []
    settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} if ranks else {}
    command = [sys.executable, *launch, __file__, "fit", name, path]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def main(scale=1.0):
    rows = round(ROWS_PER_FILE * float(scale))
    with TemporaryDirectory() as name:
        write(folder := Path(name), rows)
        print("| Model | Rows | Parquet, GB | Seconds | Per million rows | Peak resident, GB |")
        print("|---|--:|--:|--:|--:|--:|")
        for model in ("mixture", "vae"):
            for size in SIZES:
                seconds, peak, _ = measured(model, path := folder / str(size))
                stored, n = sum(file.stat().st_size for file in path.iterdir()), size * rows
                print(
                    f"| {model} | {n:,} | {stored / 1e9:.1f} | {seconds:.1f} "
                    f"| {seconds / n * 1e6:.1f} | {peak / 1e9:.2f} |",
                    flush=True,
                )
        runs = [[measured("long em", folder / "1", ranks) for ranks in (1, 2)] for _ in range(3)]
        (one, two), _, (alone, shared) = np.transpose(runs)
        print(
            f"\nEM on {rows:,} rows: one rank {spread(one)} s, two {spread(two)} s, which is "
            f"{ratio(one, two)} as fast. Their scores differ by {abs(alone - shared).max():.0e}."
        )


if __name__ == "__main__":
    fit(*sys.argv[2:]) if sys.argv[1:2] == ["fit"] else main(*sys.argv[1:])
