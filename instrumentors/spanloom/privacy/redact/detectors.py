"""How a kind of secret is described, as patterns over UTF-8 bytes.

Each detector has a `head`, which RE2 looks for in all text at once, and a `pattern`, which `re` tries only
where a head was found. Three rules keep that right and linear:

- A head reads a bounded length, or one word. It matches wherever its pattern does, also in encoded JSON.
- A pattern that reads without bound does not fail afterwards.
- The group `secret`, if there is one, is the part to replace.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

BINARY = "BINARY"
SECRET = "SECRET"


class Detector(NamedTuple):
    type: str
    # How the secret begins. One scan looks for every detector's head, and `pattern` is tried at each find.
    head: str
    pattern: str
    # How many bytes of the candidate are the secret. Zero rejects it.
    measure: Callable[[bytes], int] = len
    # A label just before the candidate that shows it to be something else, such as an order number.
    unless_after: str | None = None
    # Takes the head's place in the first scan, which reads all text and so must be cheap.
    sieve: str | None = None
    # Bare digits and IP addresses are ordinary in a host, a version or a document's id.
    in_identifiers: bool = True


# In JSON, the letter or digit before a word may be the end of an escape.
_END_OF_ESCAPE = r"\\[bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|%[0-9A-F]{2}"
WORD_START = rf"(?:\b|{_END_OF_ESCAPE})"
PART_START = rf"(?:\b|_|{_END_OF_ESCAPE})"  # also of a part of a snake_case name
QUOTE = r"""\\{0,15}["'`]"""
# Between groups of digits: a space or hyphen, also in their typographic forms.
GAP = r"(?:[ -]|\xc2\xa0|\xe2\x80[\x89\xaf\x90-\x93])"
NUMBER_START = r"(?<![0-9]\.)"
NUMBER_END = r"(?![A-Za-z0-9]|\.[0-9])"
# For a sieve, which would otherwise stop at the decimals of every score.
NOT_DECIMALS = rf"(?:^|[^\w.]|(?:^|[^0-9])\.|{_END_OF_ESCAPE}|_)"
NEXT_DIGIT = rf"(?:(?:{GAP}|[()./]){{0,3}}[0-9])"
_UNDOTTED = rf"(?:(?:{GAP}|[()/]){{0,3}}[0-9])"
# The sieve of each detector that reads from a word to a number: seven digits that are no decimal, ISO date or
# code. Counting the letters after every "call" and "card" would make the first scan several times slower.
LONG_NUMBER = (
    rf"(?:^|[^\w.-]|(?:^|[^0-9])\.|(?:^|\W)-|{_END_OF_ESCAPE}|_)"
    rf"(?:(?:[03-9]{_UNDOTTED}|[12][ ()/-]{{1,3}}[0-9]|1[0-8]|2[1-9]){_UNDOTTED}{{5}}"
    rf"|(?:19|20)(?:[0-9]?[ ()/-]{{1,3}}[0-9]{_UNDOTTED}{{3}}|[0-9]{{2}}[ ()]{{0,2}}[0-9]{_UNDOTTED}{{2}})"
    r"|[0-9]{2,4}\.[0-9]{2,4}[.-][0-9]{2})|(?i:phone|tel|mobile|cell|fax|whatsapp|card)-?[0-9]{7}"
)
# Between a label and its value, which may be on the next line.
LABEL_END = rf"(?:{QUOTE}|[\s.:=#*|>\[]|\\{{1,8}}[nrt]|：| is){{0,8}}"

_CODE_NAMES = (
    "order|invoice|tracking|transaction|txn|ref|reference|ticket|case|serial|sku|part|isbn|ean|gtin|upc|imei|"
    "barcode|shipment|parcel|receipt|booking|confirmation"
)
CODE_LABEL = rf"(?<![a-z])(?i:(?:{_CODE_NAMES})(?:[ _-]?(?:number|num|no|nr|id|code))?){LABEL_END}"
CODE_OR_ID_LABEL = rf"{CODE_LABEL}|(?:(?<![A-Za-z])(?i:id)|Id){LABEL_END}"


def word(kind: str, head: str, tail: str = "", measure: Callable[[bytes], int] = len) -> Detector:
    return Detector(kind, WORD_START + head, f"{WORD_START}(?P<secret>{head}{tail})", measure)


def number(kind: str, shape: str, tail: str = "", measure: Callable[[bytes], int] = len) -> Detector:
    """A number that stands alone, and is no part of a decimal or of a longer run of hyphenated numbers."""
    before, after = r"(?<![0-9]-)(?!(?<=[0-9]/)0)", r"(?!:[0-9]|-[0-9]{3})"
    pattern = f"{PART_START}{NUMBER_START}{before}(?P<secret>(?:{shape}){tail}){NUMBER_END}{after}"
    return Detector(kind, f"{PART_START}(?:{shape})", pattern, measure)


def passes(test: Callable[[bytes], object]) -> Callable[[bytes], int]:
    return lambda candidate: len(candidate) if test(candidate) else 0


def digits_of(candidate: bytes) -> bytes:
    return re.sub(rb"[^0-9]", b"", candidate)
