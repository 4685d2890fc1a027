"""Secrets that have no shape of their own, and are known by the name beside them."""

from __future__ import annotations

import re

from spanloom.privacy.redact.detectors import QUOTE, SECRET, Detector

_SPACE = r"(?:[ \t\r\n]|\\{1,8}[nrt])"

# Whatever follows one of these names is a secret. `_` stands for any separator, or none.
SECRET_NAMES = (
    "password", "passwd", "pwd", "passphrase", "passcode", "api_key", "access_key", "secret_key", "cvv",
    "account_key", "subscription_key", "signing_key", "encryption_key", "master_key", "client_secret", "cvc",
    "access_token", "refresh_token", "auth_token", "api_token", "session_token", "security_token",
    "authorization_token", "private_key", "secret_key_base", "passwort", "kennwort", "mot_de_passe",
    "contraseña", "senha",
)  # fmt: skip
# These are also words of prose, so in text a value must be quoted, assigned or look generated.
COMMON_SECRET_NAMES = ("secret", "token", "credential", "credentials", "authorization", "cookie")

# A cursor, or one of a model's special tokens.
NOT_A_CREDENTIAL = r"(?<!(?i:page|stop)_)(?<!(?i:page))(?<!(?i:eos|bos|pad|unk)_)"


def name_pattern(names: tuple[str, ...]) -> str:
    return "(?i:" + "|".join(re.sub(r"[_ .-]+", "[_ .-]?", name) for name in names) + ")"


def assignments(extra_names: tuple[str, ...]) -> tuple[Detector, ...]:
    """Secrets known by their name: `password=x`, `"api_key": "x"`, `Cookie: x`."""
    certain = name_pattern(SECRET_NAMES + extra_names)
    any_name = name_pattern(SECRET_NAMES + extra_names + COMMON_SECRET_NAMES)
    sign = rf"(?:{QUOTE}\]?|\*\*)? {{0,8}}(?:=>|:=|[:=](?![:=]))(?:\*\*)?+"
    head = rf"{any_name}(?:{QUOTE}\]?|\*\*)? {{0,8}}[:=]"
    # A placeholder of ours, of SQL or of a template, or the absence of a value.
    real = (
        r"(?!<[A-Z_]{3,20}>|<HASH:|\?(?!\w)|%s\b|%\(|\$\{|\$[0-9]\b|\{\{|\{\w{1,40}\}"
        r"|\$[A-Z_]{3,40}\b|os\.(?:environ|getenv)|process\.env|(?i:null|none|true|false|str|string)(?![\w!@#-]))"
    )
    bare = r"""(?P<secret>(?![{\["'`])(?:[^\s"'`,;&\\]|\\(?![nrt"\\])|[,;&](?![\w-]{1,40}=|[\s"'\\]|$))++)"""
    generated = r"(?=[^\s]{8})(?=[^\s]{0,40}?(?:[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z])|[\w-]{24})"
    prose = r"(?!(?:must|should|the|an?|is|at|please|your|open|click|enter|use|see|not) )"
    patterns = (
        rf"{NOT_A_CREDENTIAL}{any_name}{sign}{_SPACE}{{0,8}}b?(?P<quote>{QUOTE}){real}"
        r"(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\n]))++)",
        rf"(?i:authorization){sign} {{0,8}}(?i:bearer|basic|token|digest|negotiate|api-?key) {real}"
        r"""(?P<secret>[^\s"'\\]++)""",
        rf"""(?i:cookie){sign} {{0,8}}(?=[\w.-]{{1,64}}=)(?P<secret>[^\r\n"'\\]++)""",
        rf"{certain}{sign}[ \t]{{0,8}}{real}{prose}{bare}",
        rf"{NOT_A_CREDENTIAL}{any_name}(?:=(?!=)|{sign}[ \t]{{0,8}}{generated}){real}{bare}",
    )
    stated = (
        r"(?i:password|passcode|passphrase|api key)(?: (?:for|of|to)(?: [\w-]{1,12}){1,2})? (?:is|was|to):? "
    )
    return (
        *(Detector(SECRET, head, pattern) for pattern in patterns),
        Detector(
            SECRET,
            rf"""{stated}(?:[\\"'`]|[A-Za-z_-]{{0,20}}[0-9!@#$%^&*])""",
            rf"""{stated}(?:{QUOTE}|(?=[A-Za-z_-]{{0,20}}(?:[0-9@#$%^&*]|!\w))){real}"""
            r"""(?P<secret>[^\s"'`\\]{4,256}(?<![.,]))""",
        ),
        Detector(
            SECRET,
            "(?i:password|identified by) '",
            rf"(?i:password|identified by) '{real}(?P<secret>[^'\n]{{1,256}}+)'",
        ),
        Detector(
            SECRET,
            r"(?i:key|token|secret) is:? [\w+/-]{20}",
            rf"(?i:key|token|secret) is:? (?![0-9a-f]{{8}}-){generated}(?P<secret>[\w+/=-]{{20,}}+)",
        ),
        Detector(SECRET, r" -u ?\w{1,32} -p\S", rf" -u ?\w{{1,32}} -p{real}{bare}"),
        Detector(SECRET, rf"{certain}>[^<\s]", rf"{certain}>(?P<secret>[^<\s][^<]{{0,256}}+)</"),
        Detector(SECRET, rf"--{any_name} ", rf"--{any_name} (?!-){real}{bare}"),
    )
