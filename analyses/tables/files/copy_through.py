"""A text file, copied record by record, so that whatever is not changed stays as it was typed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....ppl_models.errors import InputError
from ..columns import Name
from .delimited import Delimited
from .formulas import is_formula
from .layout import says_total


class Edit(NamedTuple):
    """What changes in one row of the table."""

    filled: Mapping[int, str] = {}  # new text, by the place of its cell in the record
    before: Sequence[str] = ()  # further cells
    after: Sequence[str] = ()


class Copy:
    """The file with another separator, only some `columns`, or new ones `before` and `after`.

    `columns` gives each one's name in the copy.
    """

    def __init__(
        self,
        text: Delimited,
        sep: str | None = None,
        columns: Mapping[Name, str] | None = None,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
    ) -> None:
        self.text, self.sep = text, sep or text.sep
        self.places = None if columns is None else [text.places[name] for name in columns]
        self.width = max(text.places.values()) + 1
        self.names = Edit(
            {text.places[old]: new for old, new in (columns or {}).items() if new != str(old)},
            [self._written(name) for name in before],
            [self._written(name) for name in after],
        )
        self.nothing = Edit({}, [""] * len(before), [""] * len(after))
        self.reshaped = bool(before or after) or columns is not None
        # Finds every formula and little else, so that most records need not be split.
        edge = r" \t" if text.sep == " " else re.escape(text.sep)
        marks = ".,%".replace(text.sep, "")
        number = rf"[0-9{marks}]++(?:[eE][-+]?\d+)?(?:[{edge}\r\n]|$)"
        self.suspect = re.compile(rf'[{edge}]\s*+(?:"[\s"]*+[-=+@]|[=@]|[-+](?!{number}))').search

    def pieces(self, passes: Sequence[Iterable[Edit]], n_rows: int) -> Iterator[str]:
        """The rows once for each pass of edits, with what lies above and below them once in all."""
        yield "\ufeff" * self.text.bom
        for place, edits in enumerate(passes):
            yield from self._pass(iter(edits), n_rows, place == 0, place == len(passes) - 1)

    def _pass(self, edits: Iterator[Edit], n_rows: int, first: bool, last: bool) -> Iterator[str]:
        number, seen, line_end = -1, 0, "\n"
        for records in self.text.records():
            written: list[str] = []
            for record, row in zip(records.texts, records.rows.tolist(), strict=True):
                number, body = number + 1, record.rstrip("\r\n")
                line_end = (end := record[len(body) :]) or line_end
                if row >= 0:
                    seen += 1
                    written += self._row(body, next(edits)), end if last else line_end
                elif (first or seen) and (last or seen < n_rows):
                    written += self._other(body, number, seen), end
            yield "".join(written)

    def _row(self, body: str, edit: Edit) -> str:
        same = not (edit.filled or self.reshaped) and self.sep == self.text.sep
        if same and not self.suspect(self.sep + body):
            return body
        cells = self._cells(body)
        if edit.filled or self.places:
            cells += [""] * (max([*edit.filled, *(self.places or ())]) + 1 - len(cells))
        for place, value in edit.filled.items():
            cells[place] = self._in_place_of(cells, place, value)
        if self.places is not None:
            cells = [cells[place] for place in self.places]
        if self.reshaped:
            return self._joined([*edit.before, *cells, *edit.after])
        return self._rejoined(body, cells)

    def _other(self, body: str, number: int, seen: int) -> str:
        """A record that is no row of the table: the header, a title, a total or a note."""
        header = self.text.header.rows
        if number == 0 and body == f"sep={self.text.sep}":
            return f"sep={self.sep}"
        if not self.reshaped or not body:
            return self._row(body, Edit()) if body else body
        if header and number == header[0]:
            missing = '""' + self.text.sep if self.text.dialect.row_names else ""
            return self._row(missing + body, self.names)
        cells = self._cells(body)
        used = max((j + 1 for j, cell in enumerate(cells) if cell.strip(' \t"')), default=0)
        above = number < header[0] if header else not seen
        labels = [cell for cell in cells if says_total([cell.strip(' \t"')])]
        if labels and number not in header and not above:
            return self._total(cells, labels[0])
        if number in header or (not above and used > 1 and len(cells) >= self.width):
            return self._row(body, self.nothing)
        if len(cells) >= self.width:  # a spreadsheet pads every line to the width of the table
            own = len(cells) if self.places is None else len(self.places)
            width = len(self.names.before) + own + len(self.names.after)
            cells = cells[:used] + [""] * (width - used)
        return self._joined(cells)

    def _total(self, cells: list[str], label: str) -> str:
        """The totals stay under their columns. A label that is not kept moves to an empty cell."""
        if self.places is not None:
            cells = [cells[place] if place < len(cells) else "" for place in self.places]
        cells = [*self.nothing.before, *cells, *self.nothing.after]
        if label not in cells and "" in cells:
            cells[cells.index("")] = label
        return self._joined(cells)

    def _cells(self, body: str) -> list[str]:
        """The cells as they were typed, but with formulas guarded, and fit for the separator."""
        sep, cells = self.text.sep, self.text.dialect.typed_cells(body)
        if self.suspect(sep + body):
            cells = [_guarded(cell) for cell in cells]
        if self.sep != sep and self.sep in body:
            cells = [_quoted(c) if self.sep in c and not _is_quoted(c) else c for c in cells]
        return cells

    def _joined(self, cells: Sequence[str]) -> str:
        return self.sep.join([cell or '""' for cell in cells] if self.sep == " " else cells)

    def _rejoined(self, body: str, cells: list[str]) -> str:
        """Runs of spaces between cells are kept too."""
        if self.sep != " ":
            return self.sep.join(cells)
        spans = self.text.dialect.cells(body)
        for (start, end), cell in reversed(list(zip(spans, cells, strict=False))):
            body = body[:start] + cell + body[end:]
        return self._joined([body, *cells[len(spans) :]])

    def _in_place_of(self, cells: list[str], place: int, value: str) -> str:
        """A value that is quoted and padded as the cell that it replaces was."""
        old = cells[place]
        padded = old.startswith(" ") and all(cell.startswith(" ") for cell in cells[1:])
        return " " * padded + self._written(value, _is_quoted(old))

    def _written(self, value: str, quote: bool = False) -> str:
        try:
            value.encode(self.text.encoding)
        except UnicodeError as error:
            raise InputError(
                f"The file's encoding, {self.text.encoding}, cannot hold the value {value!r}; "
                "save the file as UTF-8, or end the output's name in .parquet."
            ) from error
        value = "'" + value if is_formula(value) else value
        quote = quote or self.sep in value or '"' in value or "\n" in value or "\r" in value
        return _quoted(value) if quote else value


def _is_quoted(cell: str) -> bool:
    return cell.lstrip(" ").startswith('"')


def _quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"'


def _guarded(cell: str) -> str:
    """A cell as it was typed, with an apostrophe before its text if that is a formula."""
    start = cell.index('"') + 1 if _is_quoted(cell) else 0
    content = cell[start:].replace('"', "") if start else cell
    return f"{cell[:start]}'{cell[start:]}" if is_formula(content) else cell
