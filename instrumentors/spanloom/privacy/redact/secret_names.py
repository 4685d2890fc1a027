"""Secrets that have no shape of their own, and are known by the name beside them."""

from __future__ import annotations

import re

from spanloom.privacy.redact.detectors import PART_START, QUOTE, SECRET, WORD_START, Detector

# Whatever follows one of these names is a secret. `_` stands for any separator, or none.
_PASSWORD_NAMES = (
    "password", "passwd", "pwd", "pswd", "passphrase", "passcode", "passwort", "kennwort", "mot_de_passe",
    "contraseña", "senha", "wachtwoord", "hasło", "lösenord", "пароль", "Пароль",
    "密码", "パスワード", "비밀번호",
)  # fmt: skip
_KEY_KINDS = (
    "api", "access", "secret", "account", "subscription", "signing", "encryption", "master", "private",
    "auth", "license", "consumer", "openai",
)  # fmt: skip
_TOKEN_KINDS = ("access", "refresh", "auth", "api", "session", "security", "authorization")
_SECRET_NAMES = (
    *_PASSWORD_NAMES, *(f"{kind}_key" for kind in _KEY_KINDS), *(f"{kind}_token" for kind in _TOKEN_KINDS),
    "client_secret", "client_assertion", "secret_key_base", "cvv", "cvc",
)  # fmt: skip
_SHORT_NAMES = rf"[_.-](?i:pass)|[a-z](?:Pass|Pw)|{PART_START}(?i:pw|psk|x-[a-z-]{{1,24}}-key)"
_VARIANT = r"(?:_?[0-9]|[_-](?i:prod|production|dev|test|staging|old|new|value|confirm|confirmation))?"
# These are also words of prose, so in text a value must be quoted, assigned or look generated.
_COMMON_NAMES = "(?i:secret|token|credentials?|authorization|cookie)"
# These names usually belong to columns and settings, so the value must look generated.
_KEY_NAMES = rf"(?:[A-Za-z0-9][_.-](?i:key|pat|auth)|[a-z](?:Key|Auth)){_VARIANT}"
_HARMLESS_NAMES = (
    r"(?i:(?:page|stop|eos|bos|pad|unk)[_-]?token"
    r"|(?:first|second|last|single|multi|one|two|forward|backward|render|boarding|tests?|num|low|high)[_.-]?pass"
    r"|(?:cache|sort|primary|foreign|partition|idempotency|public|object|row|s3|doc|document|file|blob|dedupe?"
    r"|routing|unique|group|lookup|thread|parent|item|record|issue|project|message|state)[_.-]?key)"
)

_SPACE = r"(?:[ \t\r\n]|\\{1,8}[nrt])"
_NAME_END = rf"(?:{QUOTE}\]?|\*\*)? {{0,8}}"
_SIGN = rf"{_NAME_END}(?:=>|:=|[:=](?![:=])|：)(?:\*\*)?+"
# Not a placeholder, a reference to a variable or column, or the absence of a value.
_REAL = (
    r"(?!<[A-Z_]{3,20}>|<HASH:|\?(?!\w)|%s\b|%\(\w+\)s|:[a-z_]+[0-9]?\b|(?:\$|@[pP]|:)[0-9]{1,3}(?![^\s,;):])"
    r"|\$\{|\{\{|\{\w{1,40}\}|\$[A-Z_]{3,40}\b|os\.(?:environ|getenv)|process\.env|[a-z_]{3,30}\([?$%:)]"
    r"|\w{1,30}\.\w{0,30}(?i:key|token|secret|password|pwd)\b|(?i:null|none|true|false|str|string)(?![\w!@#-]))"
)
_BARE = r"""(?P<secret>(?![{\["'`])(?:[^\s"'`,;&\\]|\\(?![nrt"\\])|[,;&](?![\w-]{1,40}=|[\s"'\\]|$))++)"""
_QUOTED = rf"b?(?P<quote>{QUOTE}){_REAL}(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\n]))++)"
_GENERATED = r"(?=[^\s]{8})(?=[^\s]{0,40}?(?:[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z])|[\w-]{24})"
_KEY = (
    r"(?=[\w+/-]{12})(?=[\w+/-]{0,40}?(?:[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z]{2}))"
    r"(?P<secret>[\w+/=.-]{12,}(?<!\.))"
)
# A word with a digit or a sign in it.
_PASSWORD = (
    rf"""(?=[^\s"'`\\]{{0,20}}?(?:[0-9@#$%^&*+]|!\w)){_REAL}(?P<secret>[^\s"'`\\<]{{4,256}}(?<![.,]))"""
)
_WRAPPER = r"Secret(?:Str|Bytes)?\("
_BLOCK = "[|>]-?"  # In YAML, the value is on the next line.
_PROSE = r"(?!(?:must|should|the|an?|is|at|please|your|open|click|enter|use|see|not) )"


def _any_of(names: tuple[str, ...]) -> str:
    return "(?i:" + "|".join(re.sub(r"[_ .-]+", "[_ .-]?", name) for name in names) + ")"


def _certain_names(extra_names: tuple[str, ...]) -> str:
    return f"(?:{_any_of(_SECRET_NAMES + extra_names)}|{_SHORT_NAMES}){_VARIANT}"


def member_names(extra_names: tuple[str, ...]) -> str:
    """Matches the end of the name of a member of data whose whole value is a secret."""
    return f"(?:{_certain_names(extra_names)}|{_COMMON_NAMES})s?"


def is_harmless(name: str) -> bool:
    return name.lower().endswith("tokens") or re.search(rf"{_HARMLESS_NAMES}\Z", name) is not None


def assignments(extra_names: tuple[str, ...]) -> list[Detector]:
    """Secrets known by their name: `password=x`, `"api_key": "x"`, `Cookie: x`, `my pw is x`."""
    certain = _certain_names(extra_names)
    either = f"(?:{certain}|{_COMMON_NAMES})"
    every = f"(?:{either}|{_KEY_NAMES})"
    passwords = f"(?:{_any_of(_PASSWORD_NAMES)}|{WORD_START}(?i:pw))"
    verb = r"(?: (?:for|of|to)(?: [\w-]{1,12}){1,2})? (?:is|was|to):? "
    not_a_word = r"""(?:[\\"'`]|[A-Za-z_()-]{0,20}[0-9!@#$%^&*+])"""
    login = rf"(?i:auth|login|credentials)(?:{QUOTE})?[ :=]{{0,4}}[(\[]"
    user = r"""(?i:user|username|login)[ :="']{1,4}[\w.@-]{1,40}[ ,/;&"']{1,4}"""
    # What else joins a name to its value: a table, setter, encoding, type, remark or `value` member.
    link = (
        rf"(?: ?\||\t|\\t|\({QUOTE}|%3[Dd]|&quot;: ?&quot;|: str =| \([a-z]{{1,12}}\):| for [a-z]{{1,12}}:"
        rf"|(?:{QUOTE})?{_SPACE}{{1,16}}value[:=])"
    )
    # Each head, and the patterns that are tried where it is found.
    patterns = {
        rf"{either}{_NAME_END}(?:[:=]|：)": (
            rf"{either}{_SIGN}{_SPACE}{{0,8}}{_QUOTED}",
            rf"(?i:authorization){_SIGN} {{0,8}}(?i:bearer|basic|token|digest|negotiate|api-?key) {_REAL}"
            r"""(?P<secret>[^\s"'\\]++)""",
            rf"""(?i:cookie){_SIGN} {{0,8}}(?=[\w.-]{{1,64}}=)(?P<secret>[^\r\n"'\\]++)""",
            rf"{either}{_SIGN} ?{_WRAPPER}{_QUOTED}",
            rf"{certain}{_SIGN}[ \t]{{0,8}}(?!{_WRAPPER}|{_BLOCK}\s){_REAL}{_PROSE}{_BARE}",
            rf"{certain}:(?: {_BLOCK})?(?:\r?\n|\\n) {{0,8}}(?!\w{{1,40}}:){_PASSWORD}",
            rf"{either}(?:=(?!=)|{_SIGN}[ \t]{{0,8}}{_GENERATED})(?!{_WRAPPER}){_REAL}{_BARE}",
        ),
        rf"{either}{link}": (rf"{either}{link} {{0,8}}(?:{QUOTE})?{_GENERATED}{_PASSWORD}",),
        rf"{_KEY_NAMES}{_NAME_END}[:=]": (
            rf"{_KEY_NAMES}{_SIGN} {{0,8}}(?:{QUOTE})?{_KEY}",
            # An environment variable, and not a column that is compared with another.
            rf"[A-Z]_KEY(?:=(?=[a-z])|{_SIGN} ?(?:{QUOTE})?{_GENERATED})(?P<secret>[\w-]{{8,}}+)(?!\.\w)",
        ),
        rf"{WORD_START}(?i:pass){_NAME_END}[:=]": (
            rf"{WORD_START}(?i:pass){_SIGN} {{0,8}}(?:{QUOTE})?(?=\S{{0,8}}[A-Za-z]){_PASSWORD}",
        ),
        rf"{WORD_START}(?i:pw)(?: is)? [A-Za-z]{{6}}": (
            rf"{WORD_START}(?i:pw)(?: is)? (?!change|expir|polic|manage|update|require|wrong){_BARE}",
        ),
        rf"{user}(?i:pass)": (
            rf"{user}(?i:pass)(?:{_SIGN} ?(?:{QUOTE})?| (?=\S{{0,20}}[0-9])){_REAL}{_BARE}",
        ),
        rf"{WORD_START}(?i:pin)(?: is |{_NAME_END}[:=] ?(?:{QUOTE})?)[0-9]{{4}}": (
            r"[^0-9]{3,40}(?P<secret>[0-9]{4})(?![0-9])",
        ),
        rf"(?i:auth){_NAME_END}[:=] ?{QUOTE}[\w.@-]{{1,40}}:": (
            rf"""(?i:auth){_SIGN} ?{QUOTE}[\w.@-]{{1,40}}:(?!//){_REAL}(?P<secret>[^\s"'\\]++)""",
        ),
        rf"{certain}{verb}{not_a_word}": (
            rf"""{certain}{verb}{QUOTE}{_REAL}(?P<secret>[^\s"'`\\]{{4,256}}+)""",
            certain + verb + _PASSWORD,
        ),
        rf"{passwords} {not_a_word}": (rf"{passwords} (?=\S{{6}})(?=\S{{0,8}}[A-Za-z]){_PASSWORD}",),
        rf"{every} is:? [\w+/-]{{20}}": (rf"{every} is:? {_KEY}",),
        r"(?i:key) is:? [\w+/-]{20}": (rf"(?i:key) is:? (?![0-9a-f]{{8}}-){_KEY}",),
        # A name and a value as two arguments.
        rf"{every}{QUOTE}, ?{QUOTE}": (
            rf"{certain}{QUOTE}, ?{QUOTE}{_PASSWORD}",
            rf"{every}{QUOTE}, ?{QUOTE}{_KEY}",
        ),
        login: (
            rf"""{login}b?{QUOTE}[^\s"'\\]{{0,64}}{QUOTE}, ?"""
            rf"""(?={QUOTE}[^\n]{{1,256}}?{QUOTE}[)\]]){_QUOTED}""",
        ),
        "(?i:password|identified by) '": (
            rf"(?i:password|identified by) '{_REAL}(?P<secret>[^'\n]{{1,256}}+)'",
        ),
        r" -u ?\w{1,32} -p\S": (rf" -u ?\w{{1,32}} -p{_REAL}{_BARE}",),
        rf"{every}>[^<\s]": (
            rf"{certain}>(?P<secret>[^<\s][^<]{{0,256}}+)</",
            rf"{every}>{_KEY}",
        ),
        rf"--{either} ": (rf"--{either} (?!-){_REAL}{_BARE}",),
        rf"ENV \w{{0,32}}{either} ": (rf"ENV \w{{0,32}}{either} {_REAL}{_BARE}",),
        "sshpass -p|redis-cli -": (
            rf"(?:sshpass -p|redis-cli(?: -[hpn] \S{{1,64}}){{0,3}} -a) ?(?:{QUOTE})?{_REAL}{_BARE}",
        ),
    }
    harmless = rf"{_HARMLESS_NAMES}(?: is)?\W{{1,24}}"
    # One sieve for the heads that begin with a name, because each copy of the names slows the first scan.
    sieve = (
        rf"{every}(?:{_NAME_END}(?:[:=]|：)|{verb}{not_a_word}| is:? [\w+/-]{{20}}|{QUOTE}, ?{QUOTE}|>[^<\s]"
        rf"|{link})"
    )
    named = (certain, either, every, _KEY_NAMES)
    return [
        Detector(
            SECRET, head, pattern, unless_after=harmless, sieve=sieve if head.startswith(named) else None
        )
        for head, tried in patterns.items()
        for pattern in tried
    ]
