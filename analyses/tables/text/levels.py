"""Which cells are one category: `Male`, `male` and `MALE ` are, but `AA`, `Aa` and `aa` are not."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .cells import NUMBER

_TRUTH = {"false": "0", "true": "1"}
_DOUBLED = r"(([^\W\d_])[/|]?\2+[ /|;-]?)+"  # aa, a/a and aabb: genotypes, and units such as mm
_PREFIXED_UNIT = r"[mp][A-Z][a-z]?"  # mW is not MW, and mPa is not MPa
# Letters whose case says nothing: yes or no, sex, true or false, side, compass, size, numerals.
_INITIALS = ("ynjsoux", "mfwduox", "tfu", "lrb", "nsew", "smlh", "ivx")
_SLIP = 0.1  # among several letters, a case that is rarer than this is a slip of the hand


class Levels:
    """Finds a cell among a column's levels: as it is typed, or else in any letter case."""

    def __init__(self, levels: Iterable[Any]) -> None:
        self.exact = {_tidy(level): code for code, level in enumerate(levels)}
        folded = Counter(map(category_key, self.exact))
        self.folded = {
            key: code
            for level, code in self.exact.items()
            if folded[key := category_key(level)] == 1
        }

    def code(self, cell: Any, unknown: Any = None) -> Any:
        return self.exact.get(_tidy(cell), self.folded.get(category_key(cell), unknown))


def levels_of(counts: Iterable[tuple[Any, Any]]) -> tuple[Any, ...]:
    """Each category in its commonest spelling: numbers by size, then text by the alphabet."""
    spellings: dict[str, Counter[Any]] = defaultdict(Counter)
    cases: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in counts:
        spellings[_tidy(cell)][cell] += count
        cases[category_key(cell)][_tidy(cell)] += count
    cased, levels = _case_matters(cases), []
    for key in sorted(cases, key=lambda k: (float(k) if re.fullmatch(NUMBER, k) else np.inf, k)):
        variants = [spellings[case] for case in sorted(cases[key])]
        apart = cased and (len(key) <= 3 or re.fullmatch(_DOUBLED, key)) and key not in ("0", "1")
        for level in variants if apart else [sum(variants, Counter())]:
            levels.append(min(level, key=lambda cell: (-level[cell], str(cell))))
    return tuple(levels)


def category_key(value: Any) -> str:
    """One spelling for all the ways to write a category: ' Male' and 'MALE.', or 1 and '1.0'."""
    text = _tidy(value).casefold()
    return _TRUTH.get(text, text)


def _tidy(value: Any) -> str:
    """The same, but for letter case."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    text = re.sub(r"(?<=[^\W\d_]{2})\.$", "", text)
    return re.sub(r"^(-?\d+)\.0+$|^([\d-]{10}) 00:00:00$", r"\1\2", text)


def _case_matters(cases: Mapping[str, Counter[str]]) -> bool:
    """Whether the cells are symbols, not words. `cases` counts the ways that each is typed."""
    letters = {key for key in cases if len(key) == 1 and key.isalpha()}
    initials = any(letters <= set(known) for known in _INITIALS) and (
        len(letters) > 1 or letters <= set("xyni")
    )
    careless = any(len(key) > 1 and len(typed) > 1 for key, typed in cases.items())  # ab and AB
    doubled = {key for key in cases if re.fullmatch(_DOUBLED, key)}
    for key, typed in cases.items():
        if len(typed) == 1:
            continue
        mixed = any(not (case.islower() or case.isupper()) for case in typed)
        if key in doubled and (mixed or len(doubled) == len(cases)):
            return True
        if any(re.fullmatch(_PREFIXED_UNIT, case) for case in typed) and key != "ph":
            return True
        slip = len(letters) > 1 and min(typed.values()) < _SLIP * typed.total()
        if key in letters and not (initials or slip or careless):
            return True
    return False
