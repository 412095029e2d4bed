"""Text that a spreadsheet would run as a formula, and the apostrophe that keeps it text."""

import re

import pandas as pd

from ..text.cells import FORMULA

# These start with a sign, as a formula may, but call no function and name no other cell.
_DIGITS = "[.,]?[0-9][0-9.,:'’ \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?"
_CURRENCY = r"(?:(?:R|US)?[$€£¥₹₩₽₺₪] ?|[A-Z]{3} )"
_UNIT = r"""[^-+*/^&=<>()|!@,;:"0-9][^-+*^&=<>()|!@,;:"]{0,15}"""
_NUMBER = rf"[-+] ?(?:{_CURRENCY}?{_DIGITS}(?:{_UNIT})?|(?i:inf|infinity|nan))"
_TELEPHONE = r"\+(?:[-./() ]*[0-9]){6,}(?:,? ?(?i:x|ext\.?) ?[0-9]+)?"
_HARMLESS = rf" *(?:{_NUMBER}|{_TELEPHONE}|[-+][-+/ ]*) *"


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run the cell as it stands."""
    text = cell.strip()
    return text.startswith(("-", "=", "+", "@")) and not re.fullmatch(_HARMLESS, text)


def escaped(cells: pd.Series) -> pd.Series:
    """Text with an apostrophe before each formula."""
    risky = cells.str.fullmatch(FORMULA) & ~cells.str.fullmatch(_HARMLESS)
    return cells.mask(risky.fillna(False), "'" + cells)
