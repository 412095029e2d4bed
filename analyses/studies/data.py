"""The studies' data sets, read from a folder. Pixels come as proportions in [0, 1]."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

import statenc

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION = "train-images-idx3-ubyte.gz"
SOURCES = {
    "mnist.npz": "download https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",
    "frey_faces.npz": "get frey_rawface.mat from Sam Roweis's data page at cs.nyu.edu, and run "
    "np.savez('frey_faces.npz', images=loadmat('frey_rawface.mat')['ff'].T.reshape(-1, 28, 20))",
    "faithful.csv": "in R, run write.csv(faithful, 'faithful.csv', row.names = FALSE)",
    FASHION: "install Debian's dataset-fashion-mnist, or download it from "
    "https://github.com/zalandoresearch/fashion-mnist",
}


def find(name: str, *folders: Path) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise statenc.InputError(f"There is no {name} in {folders[0]}; {SOURCES[name]}.")


def mnist(folder: Path, part: str, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The first images of "train" or "test", and their digits."""
    with np.load(find("mnist.npz", folder)) as file:
        return file[f"x_{part}"][:rows] / np.float32(255), file[f"y_{part}"][:rows]


def frey_faces(folder: Path) -> np.ndarray:
    with np.load(find("frey_faces.npz", folder)) as file:
        return file["images"] / np.float32(255)


def fashion_mnist(folder: Path, rows: int | None = None) -> np.ndarray:
    """The first training images."""
    content = gzip.decompress(find(FASHION, folder, DEBIAN_FASHION).read_bytes())
    shape = np.frombuffer(content, ">u4", count=3, offset=4)
    return np.frombuffer(content, np.uint8, offset=16).reshape(shape)[:rows] / np.float32(255)


def faithful(folder: Path) -> pd.DataFrame:
    return statenc.read_table(find("faithful.csv", folder))
