"""Removes literals and comments from SQL, in linear time. Text that could be read two ways is cut off."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from spanloom.privacy.sql.outline import CUT, Statement, outline

__all__ = ["MAX_LENGTH", "Statement", "sanitise"]

MAX_LENGTH = 32_768  # No more of a statement is read.
_CACHED = 512


class _Syntax(NamedTuple):
    """The defaults are for an unknown database, and remove the most."""

    backslash_escapes: bool | None = None  # as the server is set up by default
    double_quoted_strings: bool = True
    line_comments: tuple[str, ...] = ("--", "#", "//")
    certain_comment: str = r"--(?=\s)"  # the others may be operators
    comment_depth: int = 0  # how far block comments are followed inside one another
    bracketed_names: bool = True
    backticks: bool = True
    dollar_quotes: bool = True
    numbered_parameters: bool = True  # $1 is a placeholder, and not an amount of money
    q_strings: bool = True
    triple_quotes: bool = True


_STANDARD = _Syntax(
    backslash_escapes=False,
    double_quoted_strings=False,
    line_comments=("--",),
    certain_comment="--",
    bracketed_names=False,
    backticks=False,
    dollar_quotes=False,
    q_strings=False,
    triple_quotes=False,
)
_POSTGRESQL = _STANDARD._replace(comment_depth=4, dollar_quotes=True)
_MYSQL = _STANDARD._replace(
    backticks=True,
    backslash_escapes=True,
    double_quoted_strings=True,
    line_comments=("--", "#"),
    certain_comment=r"#|--(?=\s)",
)
_SYNTAX = {
    "postgresql": _POSTGRESQL,
    "cockroachdb": _POSTGRESQL,
    "duckdb": _POSTGRESQL,
    "aws.redshift": _POSTGRESQL._replace(backslash_escapes=True),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "sqlite": _STANDARD._replace(double_quoted_strings=True, bracketed_names=True, backticks=True),
    "microsoft.sql_server": _STANDARD._replace(
        comment_depth=4, double_quoted_strings=True, bracketed_names=True, numbered_parameters=False
    ),
    "oracle.db": _STANDARD._replace(q_strings=True),
    "snowflake": _STANDARD._replace(backslash_escapes=True, line_comments=("--", "//"), dollar_quotes=True),
    "trino": _STANDARD,
}
_UNKNOWN = _Syntax()


def sanitise(sql: str, system: str | None = None) -> Statement:
    """What may be said of `sql`. `system` is the database, as the conventions name it."""
    if len(sql) > MAX_LENGTH:
        return _sanitise(sql[:MAX_LENGTH] + CUT, system)
    return _sanitise(sql, system)


@lru_cache(maxsize=_CACHED)
def _sanitise(sql: str, system: str | None) -> Statement:
    syntax = _SYNTAX.get(system or "", _UNKNOWN)
    backslash_escapes = bool(syntax.backslash_escapes)
    masked, head = _mask(sql, system, backslash_escapes)
    if masked is not None and "\\" in sql:
        # A session can change what a backslash means, so the other reading must agree or make no sense.
        other, _ = _mask(sql, system, not backslash_escapes)
        if other != masked and (other is not None or syntax.backslash_escapes is None):
            masked = None
    return _outline(head + CUT if masked is None else masked, syntax.double_quoted_strings)


# Statements that differ only in their literals share the slower half of the work.
_outline = lru_cache(maxsize=_CACHED)(outline)


def _mask(sql: str, system: str | None, backslash_escapes: bool) -> tuple[str | None, str]:
    """The text with `?` for each literal, or None if it is malformed; and the part that is safe even then."""
    pieces = _scanner(system, backslash_escapes).findall(sql)
    masked = ""
    for code, literal, _, _, comment, malformed in pieces:
        if malformed:
            # A stray quote may have turned strings and code inside out, from the first quote onwards.
            return None, _before_quotes(pieces)
        masked += code + ("?" if literal else " " if comment else "")
    return masked, _before_quotes(pieces) if "\\" in sql else ""


def _before_quotes(pieces: list[tuple[str, ...]]) -> str:
    head = ""
    for code, literal, _, _, comment, _ in pieces:
        head += code
        if not (literal[:1].isdigit() or (comment and _QUOTE.search(comment) is None)):
            break
        head += "?" if literal else " "
    return _NAME_QUOTE.split(head, maxsplit=1)[0]


_QUOTE = re.compile(r"""['"`$]""")
_NAME_QUOTE = re.compile(r'["`]')


@lru_cache(maxsize=64)
def _scanner(system: str | None, backslash_escapes: bool) -> re.Pattern[str]:
    """Matches a run of code and what ends it. Nothing backtracks, and the first fault takes all the rest."""
    syntax = _SYNTAX.get(system or "", _UNKNOWN)
    line_comment = "|".join(syntax.line_comments)
    code = [
        r"""[^'"`‘’“”\\$#/*\[\d-]++""",
        r"(?<=\w)\d++",
        rf"(?!{line_comment}|/\*|\*/(?!\*))[#/*-]",
        r"\$\d{1,5}+(?![\w$.])" if syntax.numbered_parameters else "(?!)",
        r"\$(?!\w*+\$)",
        r"""\[(?![^\[\]'"`]*+['"`])""" if syntax.bracketed_names else r"\[",
        # Quoted names stay for now. The outline decides by their place whether they may be strings.
        r"""(?!"{3})"[^"\\]*+(?:""[^"\\]*+)*+"(?!\w)""",
        r"`[^`\\]*+`(?!\w)" if syntax.backticks else "(?!)",
    ]
    literals = [
        r"\d[\w.]*+(?:(?<=[eE])[+-]\d++)?+",
        (r"(?<!\w)" if syntax.dollar_quotes else "(?!)") + r"(?>\$(\w*+)\$.*?\$\3\$)(?!\w)",
        _string(syntax, backslash_escapes),
    ]
    comments = [
        rf"(?:{syntax.certain_comment})[^\r\n]*+(?=\r?\n)",
        # If this is no comment, or ends at a lone CR, nothing in it may open a string for the next line.
        rf"""(?:{line_comment})(?:[^\n]*+\Z|[^\n'"`$*]*+(?=\n))""",
        _block_comment(syntax.comment_depth),
    ]
    groups = ("|".join(each) for each in (code, literals, comments))
    return re.compile(r"((?:{})*+)(?:({})|({})|(.+)|\Z)".format(*groups), re.DOTALL)


def _string(syntax: _Syntax, backslash_escapes: bool) -> str:
    q_string = r"'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|([^\[{(<]).*?\4)'"
    is_q_string = r"(?:(?<=\b[qQ])|(?<=\b[nN][qQ]))'" if syntax.q_strings else "(?!)"
    is_triple = "'''|\"\"\"" if syntax.triple_quotes else "(?!)"
    is_e_string = r"(?<=\b[eE])'"
    forms = [
        f"(?={is_q_string}){q_string}",
        f"(?={is_e_string})" + _quoted("'", True),
        f"(?!{is_q_string}|{is_e_string})" + _quoted("'", backslash_escapes),
        _quoted('"', backslash_escapes),
    ]
    # A word straight after the closing quote betrays an apostrophe that was not escaped.
    return rf"(?!{is_triple})(?>{'|'.join(forms)})(?!\w)"


def _quoted(quote: str, backslash_escapes: bool) -> str:
    inside = rf"[^{quote}\\]++|\\." if backslash_escapes else f"[^{quote}]++"
    return f"{quote}(?:{inside}|{quote}{quote})*+{quote}"


def _block_comment(depth: int) -> str:
    inner = f"|{_block_comment(depth - 1)}" if depth else ""
    return rf"/\*(?:[^*/]++|\*(?!/)|/(?!\*){inner})*+\*/"
