"""Credentials and binary data that have a shape of their own. They are removed under every setting."""

from __future__ import annotations

import re
from base64 import b64decode

from spanloom.privacy.redact.detectors import BINARY, SECRET, Detector, passes, word

_TOKEN = r"[A-Za-z0-9_-]"
_BASE64 = r"[A-Za-z0-9+/]"


def _is_random(candidate: bytes) -> bool:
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
_BLOB_TAIL = rf"(?:[A-Za-z0-9+/_-]++|(?:\r?\n|(?:\\r)?\\n)(?={_BASE64}{{20}})|\\/)*+={{0,2}}"
_SESSION_PARAMETER = r"(?i:jsessionid|phpsessid|aspsessionid|sessionid|sid|cftoken|tempauth|authkey)"
_KEY_BLOCK = "-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY"

CREDENTIALS = (
    # Without its last line, the key is taken to run to the end of the text.
    Detector(
        "PRIVATE_KEY",
        _KEY_BLOCK,
        _KEY_BLOCK + r"(?:[^-]++|-(?!----END ))*+(?:-----END [A-Z0-9 ]{0,40}-{0,5})?",
    ),
    word("JWT", f"eyJ{_TOKEN}{{12}}", rf"{_TOKEN}*+(?:\.{_TOKEN}*+(?=\.)|\.{_TOKEN}{{8,}}+){{0,4}}"),
    Detector(
        "API_KEY",
        f"(?:{_KEY_PREFIXES}){_TOKEN}{{10}}",
        rf"(?:{_KEY_PREFIXES}){_TOKEN}{{10,}}+(?:\.{_TOKEN}{{8,}}+)*+",
    ),
    word(
        "API_KEY",
        f"(?:{_WEAK_KEY_PREFIXES}){_TOKEN}{{16}}",
        rf"{_TOKEN}{{0,400}}+(?:\.{_TOKEN}{{20,400}}+)?",
        passes(lambda candidate: _is_random(candidate[3:])),
    ),
    word("API_KEY", "(?:(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}|SK[0-9a-f]{32}|key-[0-9a-z]{32})", r"\b"),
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
        passes(_is_basic_login),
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
    # The connection strings of Oracle, and of Go's MySQL driver.
    Detector("PASSWORD", r":thin:\w{1,32}/", r":thin:\w{1,32}/(?!<PASSWORD>)(?P<secret>[^\s@]{1,128}+)@"),
    Detector("PASSWORD", r":[^\s:]{1,40}@tcp\(", r":(?!<PASSWORD>)(?P<secret>[^\s:]{1,40})@tcp\("),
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
    Detector(SECRET, r"/\(S\(\w{20}", r"/\(S\((?P<secret>\w{20,}+)"),  # ASP.NET's session in a path
)

# A link that names a document often carries a token, under any name that its vendor chose.
TOKEN_IN_LINK = Detector(
    SECRET,
    r"[?&;#][\w.-]{1,40}=[\w%.~+-]{16}",
    r"[?&;#](?![\w.-]{0,40}(?i:id|doc|file|name|path|version|hash|heading|page|title)=)[\w.-]{1,40}="
    r"(?P<secret>[\w%.~+=-]{16,}+)",
    passes(_is_random),
)
# A link to a search repeats the question, and one to a passage quotes it.
_TEXT_PARAMETER = r"(?:[?&](?i:q|query|search|search_query|question|prompt|highlight)|:~:text|&text)="
TEXT_IN_LINK = Detector(
    SECRET, _TEXT_PARAMETER, rf"""{_TEXT_PARAMETER}(?!<SECRET>|REDACTED)(?P<secret>[^&#"]++)"""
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
