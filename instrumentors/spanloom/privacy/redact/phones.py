"""Phone numbers: those with a telling shape, and any run of digits that the words round it call one."""

from __future__ import annotations

import re
from collections.abc import Callable

from spanloom.privacy.redact.detectors import (
    CODE_LABEL,
    CODE_OR_ID_LABEL,
    GAP,
    LABEL_END,
    LONG_NUMBER,
    NEXT_DIGIT,
    NOT_DECIMALS,
    NUMBER_END,
    NUMBER_START,
    PART_START,
    Detector,
    digits_of,
    number,
    passes,
)

_SEPARATOR = rf"(?:{GAP}|\.)"
_DASH = r"(?:-|\xe2\x80[\x90-\x93])"
_EXTENSION = r"(?:,? ?(?i:x|ext\.?|extension) ?[0-9]{1,6})?"
_ANY_START = rf"[0-9]{NEXT_DIGIT}{{6}}"
_ANY_NUMBER = rf"(?P<secret>\(?[0-9]{NEXT_DIGIT}{{6,14}}{_EXTENSION}){NUMBER_END}"

_PHONE_WORD = (
    r"(?:(?i:phone|t(?:e|é)l(?:e|é)(?:fo|phone)[a-z]{0,4}|whatsapp|wa\.me"
    r"|(?:my|his|her|our|your|their|new|this) number)|елефон|电话|電話|手机号?|号码|携帯|전화|휴대폰|연락처"
    rf"|{PART_START}(?i:tel|tél|tlf|mob|mobie?le?|móvil|cell|cell?ular[e]?|fax|handy|sms|gsm"
    r"|hotline|landline|msisdn))"
)
_NUMBER_WORD = r"(?i:s|[ _-]?(?:numbers?|nummer|num|no|nr)|番号|번호)?"
_PLACE = r"(?i:office|desk|home|work|direct|contact)"
_VERB = (
    r"(?i:call(?:ed|ing)?|rings?|text(?:ed)?|dial(?:l?ed)?|reach(?:ed)?|contact(?:ed)?|messages?|answering)"
)
# The word or sign just before the number, when other words lie between it and the word for a phone.
_LINK = r"(?:[:,]| (?i:is|was|at|on|to|me|us|back|under|ist|unter|est|le|au|es|al|é|è|op|är))"
_OTHER_SUBJECT = (
    r"\b(?i:order|invoice|ticket|case|ref|reference|id|account|code|serial|sales|revenue|users|count|total|"
    r"rose|grew|fell|up|down|tokens|bytes)\b"
)
_WORDS_BETWEEN = rf"""(?:(?!{_OTHER_SUBJECT})[^0-9.!?"\n\\]){{0,32}}?"""

_DATE_OR_AMOUNT = re.compile(
    rb"(19|20)\d\d([./-])\d\d?\2\d\d?\b.*|\d\d?([./-])\d\d?\3(19|20)\d\d\b.*"
    rb"|(19|20)\d\d\.\d\d\.\d+|(\S{1,4} )?(19|20)\d\d ?- ?(19|20)\d\d"
    rb"|\+?\d+\.\d+|\+?\d{1,3}([ .]\d{3})*[ .]000|\+\d+0000|\d{1,3}(\.\d{1,3}){3}"
)
_TIMESTAMP = re.compile(rb"1[4-9]\d{8}|\d{13,}")


def _with_digits(fewest: int, most: int = 15) -> Callable[[bytes], int]:
    def is_phone(candidate: bytes) -> bool:
        main = re.split(rb"[,xXeE]", candidate)[0].strip()
        is_other = _DATE_OR_AMOUNT.fullmatch(main) or (fewest > 7 and _TIMESTAMP.fullmatch(main))
        return fewest <= len(digits_of(main)) <= most and not is_other

    return passes(is_phone)


def _shaped(shape: str, tail: str = "") -> Detector:
    detector = number("PHONE", shape, tail + _EXTENSION, _with_digits(9))
    return detector._replace(unless_after=rf"{CODE_LABEL}|[A-Z]{{2}}-")


def _after(words: str, between: str, fewest_digits: int) -> Detector:
    head = rf"{words}[^0-9]{{0,48}}(?:[0-9][^0-9]{{1,16}})?{_ANY_START}"
    return Detector(
        "PHONE", head, words + between + _ANY_NUMBER, _with_digits(fewest_digits), sieve=LONG_NUMBER
    )


_BARE_NATIONAL = "0[1-9][0-9]{8,9}"
_LABEL_AFTER = rf"(?i:mobile|cell|fax|phone|{_PLACE})"

PHONES = (
    Detector(
        "PHONE",
        rf"(?:\+|%2[Bb])[1-9]{NEXT_DIGIT}{{7}}",
        rf"(?<![0-9])(?:\+|%2[Bb])[1-9][0-9]{{0,2}}(?:\)|{GAP}?\([0-9]{{1,5}}\))?"
        rf"(?:{_SEPARATOR}?[0-9]){{5,12}}(?![0-9]){_EXTENSION}",
        _with_digits(8),
    ),
    # An area code in brackets. Four digits with no zero first are a year.
    Detector(
        "PHONE",
        rf"(?:\b[18] ?)?\([0-9]{{2,5}}\){NEXT_DIGIT}{{5}}",
        rf"(?<![0-9])(?:[18] ?)?\((?:0[0-9]{{1,4}}|[0-9]{{2,3}})\){GAP}?[0-9]{{2}}"
        rf"(?:{_SEPARATOR}?[0-9]){{3,7}}{_EXTENSION}{NUMBER_END}",
        _with_digits(9),
    ),
    _shaped(
        rf"(?:(?:00)?1[.-])?[2-9][0-9]{{2}}(?:{_DASH}[0-9]{{3}}{_DASH}|\.[0-9]{{3}}\."
        rf"| [2-9][0-9]{{2}}{GAP})[0-9]{{4}}"
    ),
    _shaped(r"[1-9][0-9][ -]9?[0-9]{4}-[0-9]{4}"),
    # Most countries' national numbers begin with a zero.
    _shaped(
        rf"0[1-9][0-9]{{0,3}}(?:{_SEPARATOR}|/)[0-9]{{2}}(?:{_SEPARATOR}?[0-9]){{3}}",
        rf"(?:{_SEPARATOR}?[0-9]){{0,5}}",
    ),
    _shaped(r"00[1-9][0-9]{0,2} [0-9]{1,4} [0-9]{3,4} [0-9]{3,4}"),
    _shaped(_BARE_NATIONAL)._replace(
        unless_after=f"{CODE_OR_ID_LABEL}|[A-Za-z][_-]",
        sieve=NOT_DECIMALS + _BARE_NATIONAL,
        in_identifiers=False,
    ),
    _after(_PHONE_WORD, rf"{_NUMBER_WORD}(?:[ _]?[0-9](?=[\\\":]))?[_/-]?{LABEL_END}", 7),
    _after(_PHONE_WORD, rf"{_NUMBER_WORD}\b{_WORDS_BETWEEN}{_LINK} ", 8),
    _after(rf"{PART_START}{_PLACE}", rf"{_NUMBER_WORD}(?=\W{{0,4}}:| is){LABEL_END}", 9),
    _after(rf"{PART_START}{_VERB}\b", rf"(?:{_WORDS_BETWEEN}{_LINK}|(?<!reached)(?<!messages)) ", 8),
    Detector(
        "PHONE",
        rf"{PART_START}[0-9]{NEXT_DIGIT}{{6,14}}(?:x[0-9]{{1,6}})?[ (-]{{1,2}}{_LABEL_AFTER}",
        rf"{PART_START}{NUMBER_START}{_ANY_NUMBER}[ (-]{{1,2}}{_LABEL_AFTER}(?! ?\w)",
        _with_digits(7),
    ),
)
