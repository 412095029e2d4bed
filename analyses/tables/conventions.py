"""One way to read each column of text in a file that is too long to be seen at once."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from .columns import Name
from .files.options import Options
from .text.evidence import Evidence
from .text.spelling import decide, table_attrs


class Telling(Evidence):
    def __init__(self, first: int, marks: list[str]) -> None:
        super().__init__(marks)


class Conventions:
    def __init__(self, found: Mapping[Name, Evidence], options: Options, usual: str, file: str):
        self.spellings = decide(found, options.decimal, options.dayfirst, usual)

    def frame(self, columns: Mapping[Name, pa.Array]) -> pd.DataFrame:
        frame = pd.DataFrame({n: self.spellings[n].parse(cells) for n, cells in columns.items()})
        frame.attrs = table_attrs(self.spellings)
        return frame
