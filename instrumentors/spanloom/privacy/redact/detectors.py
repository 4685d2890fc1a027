"""What secrets look like, in UTF-8 bytes.

Each detector has a `head`, which RE2 looks for in all text at once, and a `pattern`, which `re` tries only
where a head was found. Three rules keep that right and linear:

- A head reads a bounded length, or one word. It matches wherever its pattern does, also in encoded JSON.
- A pattern that reads without bound does not fail afterwards.
- The group `secret`, if there is one, is the part to replace.
"""

from __future__ import annotations

import ipaddress
import re
from base64 import b64decode
from collections.abc import Callable
from typing import NamedTuple

BINARY = "BINARY"
SECRET = "SECRET"


class Detector(NamedTuple):
    type: str
    head: str
    pattern: str
    # How many bytes of the candidate are the secret. Zero rejects it.
    measure: Callable[[bytes], int] = len
    # Takes the head's place in the first scan. It is narrower, and may begin a byte or two sooner.
    sieve: str | None = None
    # Bare digits and IP addresses are ordinary in a host, a version or a document's id.
    in_identifiers: bool = True


# The start of a word. In JSON, the letter or digit before it may be the end of an escape.
_END_OF_ESCAPE = r"\\[bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-f]{2}|%[0-9A-F]{2}"
_EDGE = rf"(?:\b|{_END_OF_ESCAPE})"
QUOTE = r"""\\{0,15}["'`]"""
# Between groups of digits: a space or hyphen, also in their typographic forms.
_GAP = r"(?:[ -]|\xc2\xa0|\xe2\x80[\x89\xaf\x90-\x93])"
_NUMBER_START = r"(?<![0-9]\.)"
_NUMBER_END = r"(?![A-Za-z0-9]|\.[0-9])"
_TOKEN = r"[A-Za-z0-9_-]"
_BASE64 = r"[A-Za-z0-9+/]"
# Letters of two bytes: Latin, Greek, Cyrillic and others that put spaces between words.
_LETTER = r"(?:[A-Za-z0-9]|[\xc3-\xdf][\x80-\xbf])"
EMAIL_NAME = re.compile(rf"(?!(?<=\\)[nrt])((?:{_LETTER}|_)(?:{_LETTER}|[._%+'-])*+)\Z".encode())


def _word(kind: str, head: str, tail: str = "", measure: Callable[[bytes], int] = len) -> Detector:
    return Detector(kind, _EDGE + head, f"{_EDGE}(?P<secret>{head}{tail})", measure)


def _number(kind: str, shape: str, measure: Callable[[bytes], int] = len, alone: bool = True) -> Detector:
    """With `alone`, it is not a part of a longer run of hyphenated numbers."""
    shape = f"(?:{shape})"
    edge = f"(?:{_EDGE}|_)"
    before, after = (r"(?<![0-9]-)", r"(?!-[0-9])") if alone else ("", "")
    if kind == "PHONE":
        before += r"(?<![A-Z]{2}-)"  # a product code
    pattern = f"{edge}{_NUMBER_START}{before}(?P<secret>{shape}){_NUMBER_END}{after}"
    return Detector(kind, edge + shape, pattern, measure)


def _passes(test: Callable[[bytes], object]) -> Callable[[bytes], int]:
    return lambda candidate: len(candidate) if test(candidate) else 0


_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")


def _digits(candidate: bytes) -> bytes:
    return candidate.translate(None, _NOT_DIGITS)


_ISSUERS = re.compile(
    rb"4\d{12}(\d{3}|\d{6})?|(5[0-8]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"
    rb"|3[47]\d{13}|3(0[0-5]|[689]\d)\d{11}|35\d{14,17}|6[02-57]\d{14,17}"
)


def _is_card(candidate: bytes) -> bool:
    digits = _digits(candidate)
    values = [digit - 48 for digit in reversed(digits)]
    luhn = sum(values[::2]) + sum(sum(divmod(2 * value, 10)) for value in values[1::2])
    return luhn % 10 == 0 and _ISSUERS.fullmatch(digits) is not None


_LETTER_VALUES = {ord("A") + position: str(10 + position) for position in range(26)}


def _iban_length(candidate: bytes) -> int:
    """The longest run of whole groups with the right check digits: a word may follow the last group."""
    for end in reversed([group.end() for group in re.finditer(rb"[A-Za-z0-9]+", candidate)]):
        compact = re.sub(rb"[^A-Za-z0-9]", b"", candidate[:end]).decode()
        is_hash = re.fullmatch("[0-9a-f]{24,}", compact)
        number = (compact[4:] + compact[:4]).upper().translate(_LETTER_VALUES)
        if 15 <= len(compact) <= 34 and int(number) % 97 == 1 and not is_hash:
            return end
    return 0


def _is_ssn(candidate: bytes) -> bool:
    digits = _digits(candidate)
    return digits[:3] not in (b"000", b"666") and digits[3:5] != b"00" and digits[5:] != b"0000"


def _is_ip_address(candidate: bytes) -> bool:
    try:
        address = ipaddress.ip_address(candidate.decode())
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified)


_AMOUNT = re.compile(rb"\+\d+\.\d+|\+\d{1,3}([ .]\d{3})*[ .]000|\+\d+0000")


def _is_phone(candidate: bytes) -> bool:
    return 8 <= len(_digits(candidate)) <= 15 and not _AMOUNT.fullmatch(candidate)


def is_random(candidate: bytes) -> bool:
    """Whether it could be a generated token, and not words."""
    return re.search(rb"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}|[A-Za-z0-9]{24}", candidate) is not None


def _is_basic_login(candidate: bytes) -> bool:
    letters = candidate.rstrip(b"=")
    return len(letters) % 4 != 1 and bool(re.fullmatch(rb"[ -~]*:[ -~]*", b64decode(letters + b"==")))


_KEY_PREFIXES = (
    "sk-ant-|sk-proj-|sk-svcacct-|sk-admin-|sk-or-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|"
    r"xox[abeprs]-|xapp-|AIza|ya29\.|GOCSPX-|lsv2_|pcsk_|pypi-AgE|shp(?:at|ss|ca)_|do[por]_v1_|hvs\.|"
    r"sq0(?:atp|csp)-|ATATT3|glsa_|sntrys_|lin_api_|dckr_pat_|AGE-SECRET-KEY-"
)
# These also begin ordinary names, so the rest must look generated.
_WEAK_KEY_PREFIXES = r"sk[-_]|hf_|gsk_|xai-|pplx-|r8_|npm_|tvly-|nvapi-|llx-|fw_|ntn_|dapi|SG\."
_LOCAL_GAP = rf"(?:{_GAP}|\.)"
_SSN_WORD = r"(?i:ssn|my social|social[ _]security(?:[ _](?:number|no))?)"
_LABEL_END = rf"(?:{QUOTE}|[ .:=#]| is){{1,5}}"
_PHONE_LABEL = (
    r"(?:(?i:(?:phone|tel|mobile?|cell|fax|whatsapp)(?:[ _]?(?:number|no))?"
    rf"|(?:call|text|dial|reach)(?: me| us| back){{0,2}} (?:on|at)){_LABEL_END}"
    r"|(?:手机号|号码|电话|電話)(?:[: ]|：){0,2})"
)
_BLOB_TAIL = rf"(?:[A-Za-z0-9+/_-]++|(?:\r?\n|(?:\\r)?\\n)(?={_BASE64}{{20}})|\\/)*+={{0,2}}"
_CARD_DIGITS = "[2-6][0-9]{12,18}"
_SESSION_PARAMETER = r"(?i:jsessionid|phpsessid|aspsessionid|sessionid|sid|cftoken|tempauth|authkey)"
_KEY_BLOCK = "-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY"

CREDENTIALS = (
    # Without its last line, the key is taken to run to the end of the text.
    Detector(
        "PRIVATE_KEY",
        _KEY_BLOCK,
        _KEY_BLOCK + r"(?:[^-]++|-(?!----END ))*+(?:-----END [A-Z0-9 ]{0,40}-{0,5})?",
    ),
    _word("JWT", f"eyJ{_TOKEN}{{12}}", rf"{_TOKEN}*+(?:\.{_TOKEN}*+(?=\.)|\.{_TOKEN}{{8,}}+){{0,4}}"),
    Detector(
        "API_KEY",
        f"(?:{_KEY_PREFIXES}){_TOKEN}{{10}}",
        rf"(?:{_KEY_PREFIXES}){_TOKEN}{{10,}}+(?:\.{_TOKEN}{{8,}}+)*+",
    ),
    _word(
        "API_KEY",
        f"(?:{_WEAK_KEY_PREFIXES}){_TOKEN}{{16}}",
        rf"{_TOKEN}{{0,400}}+(?:\.{_TOKEN}{{20,400}}+)?",
        _passes(lambda candidate: is_random(candidate[3:])),
    ),
    _word("API_KEY", "(?:(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}|SK[0-9a-f]{32}|key-[0-9a-z]{32})", r"\b"),
    Detector("API_KEY", f"[0-9]{{8,10}}:AA{_TOKEN}{{8}}", f"[0-9]{{8,10}}:AA{_TOKEN}{{30,}}+"),
    Detector(
        "API_KEY",
        r"hooks\.slack\.com/services/|discord\.com/api/webhooks/",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<secret>[\w/-]{20,}+)",
    ),
    Detector(
        "TOKEN",
        r"(?i:bearer)(?: {1,3}|%20)[\w.~+/-]{8}",
        r"(?i:bearer)(?: {1,3}|%20)(?=[\w.~+/-]{0,40}?(?:[0-9_]|[a-z][A-Z])|[\w.~+/-]{20})"
        r"(?P<secret>[\w.~+/-]{8,}+=*+)",
    ),
    Detector(
        "TOKEN",
        r"(?i:basic) [A-Za-z0-9+/][a-z]{0,12}[A-Z0-9+/=]",
        rf"(?i:basic) (?P<secret>{_BASE64}{{4,2000}}+={{0,2}})",
        _passes(_is_basic_login),
    ),
    Detector(
        "PASSWORD",
        r"://[^\s:/]{0,64}:[^\s]",
        r"""://[^\s:/"]{0,64}:(?![0-9]{1,5}[/?#,;"']|<[A-Z_]{3,20}>@)(?P<secret>[^\s"]{1,256}?)@(?![^\s"?,;]{0,256}@)""",
    ),
    Detector(
        "PASSWORD",
        r" (?:-u|--user) [^\s:]{1,40}:",
        r""" (?:-u|--user) [^\s:]{1,40}:(?![0-9]+\b|\$|//|<PASSWORD>)(?P<secret>[^\s"'\\]++)""",
    ),
    Detector("TOKEN", r"://[\w-]{20}", r"://(?P<secret>[\w-]{20,256}+)(?::x-oauth-basic|:)?@"),
    Detector(
        SECRET,
        r"(?:[?&;]|\\u0026)(?i:sig|(?:x-amz-|x-goog-)?(?:signature|credential)|[a-z_-]{0,16}key|code|auth|jwt|sas)=",
        r"(?:[?&;]|\\u0026)(?:(?i:sig|(?:x-amz-|x-goog-)?(?:signature|credential))=|(?i:[a-z_-]{0,16}key|code|auth|jwt|sas)="
        r"(?=[\w%.~+/-]{16}))(?P<secret>[\w%.~+/=-]++)",
    ),
    Detector(
        SECRET,
        rf"[?&;]{_SESSION_PARAMETER}=",
        rf"[?&;]{_SESSION_PARAMETER}=(?P<secret>[\w%.~+/=!:-]{{6,}}+)",
    ),
)

# A link that names a document often carries a token, under any name that its vendor chose.
TOKEN_IN_LINK = Detector(
    SECRET,
    r"[?&;#][\w.-]{1,40}=[\w%.~+-]{16}",
    r"[?&;#](?![\w.-]{0,40}(?i:id|doc|file|name|path|version|hash|heading|page|title)=)[\w.-]{1,40}="
    r"(?P<secret>[\w%.~+=-]{16,}+)",
    _passes(is_random),
)

PERSONAL = (
    # The name before the sign is found afterwards, with EMAIL_NAME.
    Detector(
        "EMAIL",
        r"[\w\x80-\xbf+-](?:@|%40)[A-Za-z0-9\xc3-\xdf]",
        rf".(?<!\bgit)(?P<secret>(?:@|%40)(?![0-9]x\.)(?:{_LETTER}(?:{_LETTER}|-){{0,62}}+\.){{1,8}}"
        r"(?:[A-Za-z]|[\xc3-\xdf][\x80-\xbf]){2,24})",
    ),
    # The decimals of every score would look like one.
    _number("CARD", _CARD_DIGITS, _passes(_is_card), alone=False)._replace(
        sieve=rf"(?:^|[^\w.]|(?:^|[^0-9])\.|{_END_OF_ESCAPE}|_){_CARD_DIGITS}", in_identifiers=False
    ),
    *(
        _number("CARD", rf"[2-6][0-9]{{3}}{_LOCAL_GAP}{groups}", _passes(_is_card), alone=False)
        for groups in (
            rf"(?:[0-9]{{4}}{_GAP}){{3}}[0-9]{{3}}",
            rf"(?:[0-9]{{4}}{_LOCAL_GAP}){{2}}[0-9]{{4}}",
            rf"[0-9]{{6}}{_GAP}[0-9]{{4,5}}",
        )
    ),
    _word(
        "IBAN",
        rf"[A-Za-z]{{2}}[0-9]{{2}}{_GAP}?[A-Za-z0-9]{{4}}{_GAP}?[A-Za-z0-9]{{2}}[0-9]",
        rf"(?:{_GAP}?[A-Za-z0-9]){{4,28}}",
        _iban_length,
    ),
    _number("SSN", rf"[0-8][0-9]{{2}}{_GAP}[0-9]{{2}}{_GAP}[0-9]{{4}}", _passes(_is_ssn)),
    Detector(
        "SSN",
        rf"{_SSN_WORD}{_LABEL_END}[0-9]{{3}}",
        rf"{_SSN_WORD}{_LABEL_END}(?P<secret>[0-9]{{3}}[ .-]?[0-9]{{2}}[ .-]?[0-9]{{4}}){_NUMBER_END}",
    ),
    Detector(
        "PHONE",
        rf"\+[1-9](?:(?:{_LOCAL_GAP}|[()]){{0,2}}[0-9]){{7}}",
        rf"(?<![0-9])\+[1-9][0-9]{{0,2}}(?:{_GAP}?\([0-9]{{1,4}}\))?"
        rf"(?:{_LOCAL_GAP}?[0-9]){{5,12}}(?![0-9])",
        _passes(_is_phone),
    ),
    Detector(
        "PHONE",
        rf"\(0?[0-9]{{2,4}}\){_GAP}?[0-9]{{3,4}}{_LOCAL_GAP}[0-9]{{4}}",
        rf"\((?:0[0-9]{{1,4}}|[2-9][0-9]{{2}})\){_GAP}?[0-9]{{3,4}}{_LOCAL_GAP}[0-9]{{4}}{_NUMBER_END}",
    ),
    _number("PHONE", r"(?:1[.-])?[2-9][0-9]{2}(?:-[0-9]{3}-|\.[0-9]{3}\.| [2-9][0-9]{2}[ -])[0-9]{4}"),
    _number(
        "PHONE",
        r"0[1-9](?:[0-9]{1,2} [0-9]{3,4} [0-9]{3,4}|[0-9]{3} [0-9]{3} ?[0-9]{3}|(?:[ .][0-9]{2}){4})",
    ),
    _number("PHONE", r"0[1-9][0-9]{1,3}[ /][0-9]{7,8}|00[1-9][0-9]{0,2} [0-9]{1,4} [0-9]{3,4} [0-9]{3,4}"),
    Detector(
        "PHONE",
        rf"{_PHONE_LABEL}[0-9(]",
        rf"{_PHONE_LABEL}(?![0-9]{{4}}-[0-9]{{2}}-)"
        rf"(?P<secret>\(?[0-9](?:[ ()/-]{{0,2}}[0-9]){{6,14}}){_NUMBER_END}",
    ),
    Detector(
        "IP_ADDRESS",
        rf"{_EDGE}(?:[0-9]{{1,3}}\.){{3}}[0-9]",
        rf"{_EDGE}{_NUMBER_START}(?<![=~<>]=)(?<!(?i:ersion|ection|elease|clause) )(?<!(?i:build) )(?<!OID )"
        rf"(?<!(?i:firmware) )"
        rf"(?<!(?i:version)(?:: |\":))(?<!(?i:version)\":\")(?<!(?i:version)\": \")"
        rf"(?P<secret>(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}){_NUMBER_END}",
        _passes(_is_ip_address),
    )._replace(in_identifiers=False),
    _word(
        "IP_ADDRESS",
        r"[23fF][0-9a-fA-F]{3}:[0-9a-fA-F]{0,4}:",
        r"[0-9a-fA-F:]{0,34}[0-9a-fA-F]\b",
        _passes(_is_ip_address),
    )._replace(in_identifiers=False),
)

BLOBS = (
    Detector(
        BINARY,
        r"data:[a-z]{1,12}/|data:;base64,",
        rf"data:[\w/+.;=-]{{0,100}}?;base64,{_BLOB_TAIL}",
    ),
    Detector(
        BINARY,
        # Counting the letters of every word would halve the speed. The loop reads a word only from its start.
        rf"(?:^|[^A-Za-z0-9+/]){_BASE64}[a-z]*[A-Z0-9+/]{_BASE64}{{44}}",
        rf"(?:\\[nrt]|[^A-Za-z0-9+/])?(?={_BASE64}{{0,58}}[a-z][A-Z]|{_BASE64}{{0,58}}AAAA[a-z0-9+/])"
        rf"(?=(?:{_BASE64}|\r?\n|\\n){{256}})(?={_BASE64}{{0,200}}[0-9+/])(?P<secret>{_BASE64}{{60}}{_BLOB_TAIL})",
    ),
)
