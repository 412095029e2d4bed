"""Methods that answer row by row also take rows on disk, and tables of polars or Arrow."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from ...inference.progress import track
from ..tables.files.frames import as_frame, in_kind, is_columnar
from ..tables.files.open import as_source

Method = TypeVar("Method", bound=Callable[..., Any])


def by_blocks(method: Method) -> Method:
    """Let `X` be a path, a `Source` or a memory map. Only the answers are held in memory."""

    @wraps(method)
    def streamed(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if is_columnar(X):
            return answer_in_kind(X, method(self, as_frame(X), *args, **kwargs))
        source, mapped = as_source(X), isinstance(X, np.memmap)
        if source is None or source.small:
            return method(self, X if source is None or mapped else source.read(), *args, **kwargs)
        answers = []
        for block in track(source, "Reading", source.n_blocks):
            # An array in gives an array out.
            rows = np.asarray(X[block.index.start : block.index.stop]) if mapped else block
            answers.append(method(self, rows, *args, **kwargs))
        if isinstance(answers[0], np.ndarray):
            return np.concatenate(answers)
        return pd.concat(answers, ignore_index=True)

    return cast(Method, streamed)


def answer_in_kind(X: Any, answer: pd.DataFrame | pd.Series) -> Any:
    """For a table of polars or Arrow: a table of the same kind, or an array of one value a row."""
    if isinstance(answer, pd.DataFrame):
        return in_kind(X, pa.Table.from_pandas(answer.rename(columns=str), preserve_index=False))
    return np.asarray(answer)
