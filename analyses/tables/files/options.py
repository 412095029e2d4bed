"""What a user can say about a file, for whichever way it is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ....ppl_models.errors import InputError, whole

HeaderOption = int | Sequence[int] | str | None


@dataclass(frozen=True)
class Options:
    """The options of `read_table`."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: HeaderOption = "infer"
    na_values: Any = None
    dayfirst: bool | None = None
    sheet: str | int | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        for row in self.header_rows:
            whole(row, "header", least=0)

    @property
    def lists_header(self) -> bool:
        """Whether the user gave every row of the header, so that no other is looked for."""
        return isinstance(self.header, list | tuple | range) and len(self.header) > 0

    @property
    def header_rows(self) -> list[Any]:
        """The rows that the user says hold the names."""
        if self.lists_header:
            return list(cast(Sequence[int], self.header))
        return [] if self.header in ("infer", None) else [self.header]

    @property
    def skip(self) -> int:
        """The rows that are known to lie above the table."""
        return int(min(self.header_rows, default=0))

    @property
    def marks(self) -> list[str]:
        """Every mark of a blank that the user gave, for any column."""
        names = self.na_values if isinstance(self.na_values, Mapping) else [""]
        return [mark for marks in self.markers(names).values() for mark in marks]

    def markers(self, names: Any) -> dict[Any, list[str]]:
        """The user's marks of a blank, as text, for each column."""
        if self.na_values is None:
            return {}
        if not isinstance(self.na_values, Mapping):
            return dict.fromkeys(names, _listed(self.na_values))
        for name in self.na_values:
            if name not in names:
                raise InputError(
                    f"na_values names {name!r}, which is not a column; check the spelling."
                )
        return {name: _listed(marks) for name, marks in self.na_values.items()}


def _listed(marks: Any) -> list[str]:
    several = isinstance(marks, Iterable) and not isinstance(marks, str)
    return [str(mark).strip() for mark in (marks if several else [marks])]
