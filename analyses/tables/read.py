"""A file as a DataFrame."""

from os import PathLike
from typing import Any

import pandas as pd


def read_table(path: str | PathLike[str], **options: Any) -> pd.DataFrame:
    return pd.read_csv(path, **{key: value for key, value in options.items() if value is not None})
