"""Personal data other than phone numbers: email addresses, cards, IBANs, SSNs and IP addresses."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable

from spanloom.privacy.redact.detectors import (
    CODE_OR_ID_LABEL,
    GAP,
    LABEL_END,
    LONG_NUMBER,
    NOT_DECIMALS,
    NUMBER_END,
    NUMBER_START,
    PART_START,
    WORD_START,
    Detector,
    digits_of,
    number,
    passes,
    word,
)

# Letters of two bytes: Latin, Greek, Cyrillic and others that put spaces between words.
_LETTER = r"(?:[A-Za-z0-9]|[\xc3-\xdf][\x80-\xbf])"
EMAIL_NAME = re.compile(rf"(?!(?<=\\)[nrt])((?:{_LETTER}|_)(?:{_LETTER}|[._%+'-]|\\_)*+)\Z".encode())
_AT = r"(?:\\{0,4}@|%40|&#64;|\xef\xbc\xa0)"  # also as Markdown, URLs, HTML and full-width text write it

_ISSUERS = re.compile(
    rb"4\d{12}(\d{3}|\d{6})?|(5[0-8]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"
    rb"|(3[47]\d\d|2131|1800)\d{11}|3(0[0-5]|[689]\d)\d{11}|(35|6[02-57])\d{14}|(62|6011)\d{15,17}"
    rb"|(5018|5020|5038|5893|6304|6390|6759|676[1-3]|0604)\d{8,15}"
)
_CARD_START = "(?:[2-6][0-9]{3}|1800|0604)"
_BARE_CARD = f"{_CARD_START}[0-9]{{8,15}}"
_CARD_WORD = (
    rf"(?:{PART_START}(?i:(?:credit|debit|master)?card|cc\b|pan\b|visa|maestro|amex|jcb|carte|carta|cartão|tarjeta)"
    "|Card|(?i:karte)|卡号|カード|카드|карт)"
)
_SSN_WORD = r"(?i:ssn|my social|social[ _]?security(?:[ _]?(?:number|no))?)"
_LETTER_VALUES = {ord("A") + position: str(10 + position) for position in range(26)}
# A product's version, as in a user agent, or a numbered part of a document.
_VERSION_LABEL = (
    rf"[=~<>]=|(?i:version|section|release|clause|build|firmware|\boid|\brv|\bclr){LABEL_END}"
    r"|(?<![\w/])(?!IP|TCP|UDP|SIP)[A-Z][\w.-]{1,24}/"
)


def _longest_groups(test: Callable[[bytes], bool]) -> Callable[[bytes], int]:
    """Measures the longest run of whole groups that passes: a word or a date may follow the last group."""

    def measure(candidate: bytes) -> int:
        ends = [group.end() for group in re.finditer(rb"[A-Za-z0-9]+", candidate)]
        return next((end for end in reversed(ends) if test(re.sub(rb"\W", b"", candidate[:end]))), 0)

    return measure


def _has_check_digit(digits: bytes) -> bool:
    values = [digit - 48 for digit in reversed(digits)]
    luhn = sum(values[::2]) + sum(sum(divmod(2 * value, 10)) for value in values[1::2])
    return 12 <= len(digits) <= 19 and luhn % 10 == 0


def _is_card(digits: bytes) -> bool:
    return _ISSUERS.fullmatch(digits) is not None and _has_check_digit(digits)


def _is_iban(compact: bytes) -> bool:
    is_hash = re.match(rb"[0-9a-f]{24}|[a-f]{2}[0-9]+[a-f]", compact)
    is_token = is_hash or compact[4:] not in (compact[4:].upper(), compact[4:].lower())
    value = int((compact[4:] + compact[:4]).decode().upper().translate(_LETTER_VALUES))
    return 15 <= len(compact) <= 34 and value % 97 == 1 and not is_token


def _is_ssn(candidate: bytes) -> bool:
    digits = digits_of(candidate)
    return digits[:3] not in (b"000", b"666") and digits[3:5] != b"00" and digits[5:] != b"0000"


def _is_ip_address(candidate: bytes) -> bool:
    try:
        address = ipaddress.ip_address(candidate.decode())
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)


PERSONAL = (
    # The name before the sign is found afterwards, with EMAIL_NAME.
    Detector(
        "EMAIL",
        rf"[\w\x80-\xbf+-]{_AT}[A-Za-z0-9\xc3-\xdf]",
        rf".(?<!\bgit)(?P<secret>{_AT}(?![0-9]x\.)(?:{_LETTER}(?:{_LETTER}|-){{0,62}}+\.){{1,8}}"
        r"(?:[A-Za-z]|[\xc3-\xdf][\x80-\xbf]){2,24})",
    ),
    Detector(
        "CARD",
        PART_START + _BARE_CARD,
        rf"{PART_START}{NUMBER_START}(?P<secret>{_BARE_CARD}){NUMBER_END}",
        passes(_is_card),
        unless_after=CODE_OR_ID_LABEL,
        sieve=NOT_DECIMALS + _BARE_CARD,
        in_identifiers=False,
    ),
    Detector(
        "CARD",
        rf"{PART_START}{_CARD_START}(?:{GAP}{{1,2}}|\.)[0-9]{{4,6}}(?:{GAP}{{1,2}}|\.)[0-9]{{4}}",
        rf"{PART_START}{NUMBER_START}"
        rf"(?P<secret>[0-9]{{4}}(?:(?:{GAP}{{1,2}}|\.)[0-9]{{1,6}}(?![A-Za-z0-9])){{2,4}})",
        _longest_groups(_is_card),
    ),
    # After a word for a card, the issuer need not be known.
    Detector(
        "CARD",
        rf"{_CARD_WORD}[^0-9]{{0,32}}{_CARD_START}(?:{GAP}?[0-9]){{8}}",
        rf"{_CARD_WORD}[^0-9]{{0,32}}(?P<secret>{_CARD_START}(?:{GAP}?[0-9]){{8,15}}){NUMBER_END}",
        _longest_groups(_has_check_digit),
        sieve=LONG_NUMBER,
    ),
    word(
        "IBAN",
        rf"[A-Za-z]{{2}}[0-9]{{2}}{GAP}?[A-Za-z0-9]{{4}}{GAP}?[A-Za-z0-9]{{2}}[0-9]",
        rf"(?:{GAP}?[A-Za-z0-9]){{4,28}}",
        _longest_groups(_is_iban),
    ),
    number(
        "SSN",
        rf"[0-8][0-9]{{2}}(?:{GAP}[0-9]{{2}}{GAP}|_[0-9]{{2}}_|\.[0-9]{{2}}\.)[0-9]{{4}}",
        measure=passes(_is_ssn),
    ),
    Detector(
        "SSN",
        rf"{_SSN_WORD}[^0-9]{{0,40}}[0-9]{{3}}",
        rf"{_SSN_WORD}[_/-]?{LABEL_END}(?P<secret>[0-9]{{3}}[ ._-]?[0-9]{{2}}[ ._-]?[0-9]{{4}}){NUMBER_END}",
    ),
    Detector(
        "IP_ADDRESS",
        rf"{WORD_START}(?:[0-9]{{1,3}}\.){{3}}[0-9]",
        rf"{WORD_START}{NUMBER_START}(?P<secret>(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}){NUMBER_END}",
        passes(_is_ip_address),
        unless_after=_VERSION_LABEL,
        in_identifiers=False,
    ),
    word(
        "IP_ADDRESS",
        r"(?:[23fF][0-9a-fA-F]{3}:[0-9a-fA-F]{0,4}:|[0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}:[0-9a-fA-F]{3,4}:)",
        r"[0-9a-fA-F:]{0,34}[0-9a-fA-F]\b",
        passes(_is_ip_address),
    )._replace(in_identifiers=False),
)
