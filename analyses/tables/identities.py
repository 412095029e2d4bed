"""Which columns identify people. Fitted, they would put real people into simulated rows.

A header is compared in plain words, so that "First Name", first_name and firstName are one.
"""

import re
import unicodedata

import numpy as np
import pandas as pd

from .columns import Name
from .given_names import GIVEN_NAMES
from .number_types import FEW_VALUES, Tally
from .text.cells import as_text, is_nested, matches
from .text.dates import DATE

EMAILS, TELEPHONES, ADDRESSES = "e-mail addresses", "telephone numbers", "addresses"
NAMES, IDS = "people's names", "ids"
FEW_LEVELS = 20  # so few are categories even if most occur once
MOST_JUDGED = 2000  # distinct values, which are plenty to tell what a column holds

_STUDIED = "subject|subj|patient|participant|respondent|person|customer|client|employee"
_PERSON = (
    f"(?:{_STUDIED}|cust|emp|user|member|student|pupil|staff|worker|buyer|seller|shopper|guest"
    "|passenger|driver|rider|owner|holder|cardholder|author|reviewer|donor|voter|applicant"
    "|candidate|borrower|tenant|resident|subscriber|visitor|player|athlete|doctor|physician|nurse"
    "|surgeon|teacher|instructor|manager|supervisor|agent|rep|salesperson|salesman|cashier|clerk"
    "|contact|sender|recipient|payee|payer|beneficiary|assignee|interviewer|individual|mother"
    "|father|spouse|child|guardian|attendee|volunteer|technician|officer|consumer|purchaser)"
)
_NAME_PART = "first|last|full|given|family|middle|maiden|nick|sur|fore|legal|billing|shipping|[fl]"
_THING = "product|item|brand|company|team|country|city|state|region|species|plant|drug|file|subject"
_LINE = "home|work|office|business|primary|secondary|emergency|mobile|cell"
_NUMBER = "number|num|nbr|no|nr"
_PHONE_HEADER = (
    rf"((.* )?((tele|{_LINE})?phone|tel|telefon[eo]?|fax|msisdn|whats ?app)"
    rf"|(({_PERSON}|{_LINE}) )*(mobile|mob|cell|contact))( ?({_NUMBER}))?( ({_LINE}))?"
)
_NAME_HEADER = (
    rf"(?!.*\b({_THING})\b)(.* )?(({_PERSON} ?)?({_NAME_PART}|{_PERSON})( s |s? ?)names?"
    rf"|name (of (the )?)?({_NAME_PART}|{_PERSON})"
    r"|vorname|nachname|prenom|apellidos?|cognome|sobrenome|voornaam|achternaam)"
)
_ID_HEADER = (
    rf"(.* )?{_PERSON} ?(id|uuid|guid|identifier|key|ref)|id {_PERSON}|id|uid"
    rf"|({_STUDIED}|cust|emp|user|member|membership|student|badge) ?({_NUMBER})"
    r"|(.* )?(ssn|mrn|iban|(national|tax|account|login) id)"
    rf"|(.* )?(social security|passport|nhs|medical record|account|card|licen[cs]e) ({_NUMBER})"
)
_ANY_ID_HEADER = r"(.* )?(id|uuid|guid)|id .*"  # of things or of people
# What is under these may be people, or kinds of them: a "subject" may be history.
_ROLE_HEADER = (
    rf"((sales|account|project|store|primary|attending) )?{_PERSON}"
    r"( code|( first| last| full)? name)?"
    rf"|({_PERSON} )?(e ?mail( address)?|login)|assigned to"
    r"|(created|modified|updated|entered|recorded|approved|reviewed|submitted|handled|sold) by"
)
_BARE_NAME_HEADER = "names?|first|last|nom|nombre|nome|naam|display name"

_EMAIL = r"[^\s@]@[^\s@.]+(?:\.[^\s@.]+)*\.[A-Za-z]{2,}\b"
_TELEPHONE = (
    r"(?i)(tel:? ?)?(\+[1-9]([ ()./-]{0,2}\d){7,14}"  # +44 (0)20 7946 0958
    r"|\(\d{2,5}\) ?\d{3,5}[ .-]?\d{3,5}"  # (020) 7946 0958
    r"|((00)?1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}"  # 202-555-0143
    r"|0[1-9]([ ./-]?\d){8,9}|0\d{2,4}[ /-]\d{6,8}"  # 020 7946 0958
    r")( ?(x|ext\.?) ?\d+)?"
)
_SIGNED_DECIMAL = r"\+\d+\.\d+"
_DIALLED = r"\+?([ ()./-]{0,2}\d){7,15}"  # enough under a header that says what it is
_SOCIAL_SECURITY = r"\d{3}-\d\d-\d{4}"
_CODE = r"[A-Za-z]*[ _#-]?\d+"  # P017
_FLAG = r"(?i)yes|no|y|n|true|false|[01](\.0)?"
_TITLES = frozenset(["mr", "mrs", "ms", "miss", "dr", "prof"])
_PARTICLES = frozenset(["al", "bin", "da", "de", "del", "der", "di", "la", "le", "van", "von"])
_NAMED_AFTER = re.compile(
    r"\b(school|high|academy|college|university|hospital|street|st|road|rd|avenue|ave|park|square"
    r"|station|airport|town|city|county|island|hall|cent(er|re)|inc|ltd|llc|co|company)\b\.?$",
    re.IGNORECASE,
)


def identity_in_text(name: Name, spellings: pd.Index) -> str:
    """How a column with these distinct cells identifies people; empty if it does not."""
    header, text = plain_header(name), as_text(pd.Series(spellings)).dropna()
    if matches(text[:FEW_LEVELS], _FLAG).all():  # has_surname, or no value at all
        return ""
    if text.str.contains(_EMAIL).any():
        return EMAILS
    many, text = len(text) > FEW_LEVELS, text[:: 1 + len(text) // MOST_JUDGED]
    if _often(matches(text, DATE), 0.8):
        return ""
    dialled = _TELEPHONE + f"|{_DIALLED}" * bool(re.fullmatch(_PHONE_HEADER, header))
    if _often(matches(text, dialled) & ~matches(text, _SIGNED_DECIMAL)):
        return TELEPHONES
    if re.fullmatch(_NAME_HEADER, header):
        return NAMES
    if re.fullmatch(_ID_HEADER, header) or _often(matches(text, _SOCIAL_SECURITY)):
        return IDS
    if many and re.fullmatch(_ANY_ID_HEADER, header):
        return IDS
    if header.endswith("address") and _often(matches(text, r".*\d.*")):
        return ADDRESSES
    return _identity_in_words(header, text, many)


def identity_in_numbers(name: Name, tally: Tally) -> str:
    """The same for numbers, which only a header can tell from measurements."""
    header = plain_header(name)
    if set(tally.values[:3]) <= {0, 1}:  # has_customer_id, or no value at all
        return ""
    if re.fullmatch(_PHONE_HEADER, header) and _often(tally.values >= 10**6, 0.8):
        return TELEPHONES if tally.whole else ""
    is_id = (
        re.fullmatch(_ID_HEADER, header)
        or (re.fullmatch(f"({_STUDIED})( code)?", header) and tally.distinct > FEW_VALUES)
        or (re.fullmatch(_ANY_ID_HEADER, header) and tally.distinct > FEW_LEVELS)
    )
    return IDS if is_id and tally.whole else ""


def identity_of(cells: pd.Series) -> str:
    """The same for a column that is held in memory."""
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(float, na_value=np.nan)
        return identity_in_numbers(cells.name, Tally.of(numbers, None))
    if cells.dtype.kind in "bmM" or is_nested(cells):
        return ""
    return identity_in_text(cells.name, pd.Index(as_text(cells).dropna().unique()))


def plain_header(name: Name) -> str:
    """Lower-case words without accents, and without the mark of a copy, as in phone2 or id_x."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", str(name))
    if re.fullmatch(r"(?i)id\d+", parted):  # a gene, or an item of a questionnaire
        return parted.lower()
    words = _words(parted.replace("#", " no").lower())
    return re.sub(r" (x|y|hash)$", "", " ".join(words))


def _identity_in_words(header: str, text: pd.Series, many: bool) -> str:
    """Names under a header that does not settle it. The more it hints, the less they must show."""
    cells = text.tolist()
    known = np.array([_has_given_name(cell) for cell in cells])
    if known.sum() >= 2 and _often(known):
        return NAMES
    bare = re.fullmatch(_BARE_NAME_HEADER, header)
    if not (bare or re.fullmatch(_ROLE_HEADER, header)) or _often(matches(text, r"-?[\d.,]+"), 0.8):
        return ""
    proper = np.array([_is_proper_name(cell, 1 if bare else 2) for cell in cells])
    if known.any() or _often(proper, 0.8):
        return NAMES
    return IDS if many or _often(matches(text, _CODE), 0.8) else ""


def _has_given_name(cell: str) -> bool:
    """Whether it reads like Ana, Ana Silva, SILVA, ANA or Dr Silva."""
    words = _words(cell.rpartition(",")[2].lower())
    if not 1 <= len(words) <= 4 or re.search(r"\d", cell) or _NAMED_AFTER.search(cell):
        return False
    return words[0] in GIVEN_NAMES or (words[0] in _TITLES and len(words) > 1)


def _is_proper_name(cell: str, fewest_words: int) -> bool:
    """Whether it is written as a name is: capitalised, or in a script without capitals."""
    words = [word for word in re.split(r"[\s,.'’-]+", cell) if word and word not in _PARTICLES]
    if not all(word.isalpha() and not word[0].islower() for word in words):
        return False
    acronym = len(words) == 1 and cell.isupper()
    return cell.lower() == cell.upper() or (len(words) >= fewest_words and not acronym)


def _words(text: str) -> list[str]:
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.findall("[a-z]+", unaccented)


def _often(found: np.ndarray, share: float = 0.3) -> bool:
    return bool(found.mean() >= share)
