"""Finds the verb and tables of SQL whose literals are gone.

It also masks values that can be recognised only by position, such as the word after `IDENTIFIED BY`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

CUT = "…"
_MAX_SUMMARY_LENGTH = 249  # The conventions allow 255, and a batch adds a word.
_MAX_TABLES = 32


class Statement(NamedTuple):
    text: str
    summary: str | None = None
    verb: str | None = None
    tables: tuple[str, ...] | None = None


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUERY_VERBS = _words("SELECT INSERT UPDATE DELETE MERGE")
_SCHEMA_VERBS = _words("CREATE ALTER DROP")
_VERBS = (_QUERY_VERBS | _SCHEMA_VERBS) | _words(
    """ABORT ANALYZE ATTACH BEGIN CALL CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY DEALLOCATE DECLARE DESC
    DESCRIBE DETACH DISCARD DO END EXEC EXECUTE EXPLAIN FETCH FLUSH GRANT INSTALL LISTEN LOAD LOCK NOTIFY
    OPTIMIZE PRAGMA PREPARE REFRESH REINDEX RELEASE RENAME REPLACE RESET REVOKE ROLLBACK SAVE SAVEPOINT SET
    SHOW START TABLE TRUNCATE UNLISTEN UNLOCK UPSERT USE VACUUM VALUES WITH XA"""
)
_BLOCK_VERBS = _words("CREATE DECLARE BEGIN")  # A procedure's body has semicolons of its own.
_OBJECTS = _words("TABLE VIEW INDEX SCHEMA DATABASE SEQUENCE TRIGGER FUNCTION PROCEDURE TYPE EXTENSION")
_TABLE_FOLLOWS_VERB = _words("UPDATE INSERT TRUNCATE COPY DESCRIBE LOCK TABLE")
_BEFORE_TABLE = _words("IF NOT EXISTS ONLY LATERAL TABLE INTO OR IGNORE REPLACE ROLLBACK ABORT FAIL")
_NOT_A_VERB_AFTER = _words("FOR DO KEY ON THEN BEFORE AFTER OF OR GRANT REVOKE ,")
_CLAUSES = _words(
    "WHERE GROUP ORDER HAVING LIMIT WINDOW UNION INTERSECT EXCEPT RETURNING SET VALUES FOR CONFLICT DUPLICATE"
)
_BEFORE_VALUE = _words("= < > LIKE ILIKE BETWEEN THEN ELSE FROM PASSWORD")
_BEFORE_BARE_VALUE = _words("= TO IDENTIFIED ROLE AUTHORIZATION")
# Any other word is passed over, unless a name is expected.
_NOTABLE = (_VERBS | _OBJECTS | _CLAUSES | _BEFORE_BARE_VALUE) | _words(
    "( ) ; , FROM JOIN USING INTO ON TRUE FALSE"
)

_NAME = r'(?:\#{0,2}[^\W\d][\w$#]*+|"[^"]*+"(?:"[^"]*+")*+|`[^`]*+`|\[[^\W\d][\w ]*+\])'
_TOKEN = re.compile(rf" ?+(?:{_NAME}(?:\.{_NAME})*+(?:\.\*)?+|%\(\w++\)s|\S)")
_ONE_NAME = re.compile(_NAME)
# A name in quotes can be any text, such as an address or a file. These are the forms that are kept.
_PLAIN_NAME = re.compile(r"[^\W\d][\w$#]*+")
_SPACED_NAME = re.compile(r"[^\W\d][\w$#]*+(?:[ -][^\W\d][\w$#]*+){0,3}")
_QUOTES = '"`['
# Prose can start with a verb too. It gives itself away by an address, or by what follows WITH.
_ADDRESS = re.compile(r"[\w?]@[\w?]")
_TABLE_EXPRESSION = re.compile(
    rf"WITH (?:RECURSIVE )?+{_NAME} ?(?:\(|AS ?(?:NOT )?(?:MATERIALIZED ?)?\()", re.IGNORECASE
)
_LITERAL_PREFIX = re.compile(r"(?:\b(?:[benqrx]|nq|u&|_\w++)|(?<![\w\"`\])])\.)\?", re.IGNORECASE)
# Quick tests for whether the slower patterns can match.
_AFTER_PREFIX = re.compile(r"\?(?<=[\w&.]\?)")
_LIST = re.compile(r",\s*+[?%:$(]")
_PLACEHOLDER = r"(?:\?|%s|%\(\w++\)s|[:$]\w++|:\?)(?:::\w++)?+"
_ROW = rf"\(\s*+{_PLACEHOLDER}(?:\s*+,\s*+{_PLACEHOLDER})*+\s*+\)"
_LONG_IN = re.compile(rf"\b(IN\s*+\(\s*+{_PLACEHOLDER})(?:\s*+,\s*+{_PLACEHOLDER})++", re.IGNORECASE)
_MANY_ROWS = re.compile(rf"\b(VALUES\s*+{_ROW})(?:\s*+,\s*+{_ROW})++", re.IGNORECASE)


def outline(masked: str, double_quoted_strings: bool) -> Statement:
    """Text that does not start as SQL does may be anything, so none of it is kept."""
    masked = " ".join(masked.lstrip("\ufeff").split())
    if _AFTER_PREFIX.search(masked):
        masked = _LITERAL_PREFIX.sub("?", masked)
    if _LIST.search(masked):
        masked = _MANY_ROWS.sub(r"\1", _LONG_IN.sub(r"\1", masked))
    tokens = _TOKEN.findall(masked)
    verb = _verb_at(tokens, 0)
    if ";" in masked and verb not in _BLOCK_VERBS:
        tokens = _before_prose(tokens)
    if verb is None or ("@" in masked and _has_address(tokens)):
        return Statement("?")
    reader = _Reader(verb, double_quoted_strings)
    text = reader.read(tokens)
    tables = reader.tables()
    return Statement(text, reader.summary(tables), reader.verb, tables or None)


def _verb_at(tokens: list[str], start: int) -> str | None:
    """The verb of the statement that begins here, or None if no statement does."""
    first = next((place for place in range(start, len(tokens)) if tokens[place][-1] not in "({;"), None)
    if first is None or (verb := tokens[first].lstrip().upper()) not in _VERBS:
        return None
    is_prose = verb == "WITH" and not _TABLE_EXPRESSION.match("".join(tokens[first : first + 8]).lstrip())
    return None if is_prose else verb


def _has_address(tokens: list[str]) -> bool:
    return _ADDRESS.search("".join(" " if _is_quoted(token) else token for token in tokens)) is not None


def _is_quoted(token: str) -> bool:
    return '"' in token or "`" in token or ("[" in token and "]" in token)


def _before_prose(tokens: list[str]) -> list[str]:
    """A model often explains its statement after the semicolon."""
    for place, token in enumerate(tokens[:-1]):
        if token[-1] == ";" and tokens[place + 1][-1] != ";" and _verb_at(tokens, place + 1) is None:
            return [*tokens[: place + 1], f" {CUT}"]
    return tokens


def _is_doubtful(name: str, form: re.Pattern[str]) -> bool:
    """Whether a quoted part of the name is more than that form allows."""
    quoted = [part for part in _ONE_NAME.findall(name) if part[0] in _QUOTES]
    # BigQuery puts one pair of backticks round a whole path.
    words = [
        word
        for part in quoted
        for word in (part[1:-1].split(".") if part.count(".") == 2 and part[0] == "`" else [part[1:-1]])
    ]
    return not all(map(form.fullmatch, words))


@dataclass(slots=True)
class _Level:
    """What is being read inside one pair of parentheses."""

    verb: str | None = None
    clause: str | None = None


class _Reader:
    def __init__(self, verb: str, double_quoted_strings: bool) -> None:
        self.verb = verb
        self._double_quoted_strings = double_quoted_strings
        self._object: str | None = None
        self._found: dict[str, str] = {}  # each table, and the verb that first touched it
        self._own_names: set[str] = set()  # of common table expressions
        self._levels = [_Level(verb)]
        self._wants_table = False

    def read(self, pieces: list[str]) -> str:
        """Each piece is a token, with the space before it if there is one."""
        words = ["", *[piece.lstrip().upper() for piece in pieces], ""]
        expects_name = False
        for place, word in enumerate(words[1:-1]):
            if not (expects_name or word in _NOTABLE or _is_quoted(word)):
                continue
            previous, following, token = words[place], words[place + 2], pieces[place].lstrip()
            is_name = self._note(token, previous, word, following)
            # A model may put a value in double quotes or in an alias, so there a name may have no spaces.
            may_be_value = previous == "AS" or (word[0] == '"' and not is_name and _ONE_NAME.fullmatch(word))
            form = _PLAIN_NAME if may_be_value else _SPACED_NAME
            if (_is_quoted(word) and _is_doubtful(token, form)) or (
                not is_name and self._is_value(previous, word, following)
            ):
                pieces[place] = pieces[place].removesuffix(token) + "?"
            elif word in _BEFORE_BARE_VALUE and self._bare_value_follows(word):
                pieces[place + 1 :] = [" ?"]
                break
            expects_name = self._wants_table or self._levels[-1].clause in ("WITH", "INTO")
        return "".join(pieces)

    def _note(self, token: str, previous: str, word: str, following: str) -> bool:
        """Follow the statement's structure. True if the token names a table."""
        level = self._levels[-1]
        wanted, self._wants_table = self._wants_table, False
        if word == "(":
            self._open(level, previous, wanted)
        elif word == ")":
            if len(self._levels) > 1:
                self._levels.pop()
        elif word == ";":
            self._levels = [_Level()]
        elif wanted and word in _BEFORE_TABLE:
            self._wants_table = True
        elif not self._note_keyword(level, previous, word, following) and _ONE_NAME.match(token):
            if level.clause == "WITH" and previous in ("WITH", "RECURSIVE", ","):
                self._own_names.add(_unquoted(token).lower())
                return True
            is_function = following == "(" and level.clause == "FROM"
            if wanted and not is_function:
                if not _is_doubtful(token, _SPACED_NAME):
                    self._found.setdefault(_unquoted(token), level.verb or self.verb)
                return True
            if level.clause == "INTO":
                level.clause = None  # Only the list straight after the table names its columns.
        return False

    def _open(self, level: _Level, previous: str, wants_table: bool) -> None:
        if wants_table:
            self._wants_table = True
            inner = _Level(level.verb, "FROM")
        elif previous == "IN" or level.clause == "VALUES":
            inner = _Level(clause="VALUES")
        else:
            inner = _Level(clause="COLUMNS" if level.clause == "INTO" else None)
        self._levels.append(inner)

    def _note_keyword(self, level: _Level, previous: str, word: str, following: str) -> bool:
        is_query = word in _QUERY_VERBS and previous not in _NOT_A_VERB_AFTER
        if (is_query and (word == "SELECT" or following != "(")) or (
            word in _VERBS and previous in ("", ";")
        ):
            if self.verb == "WITH" and len(self._levels) == 1:
                self.verb = word
            level.verb = word
            level.clause = "INTO" if word == "INSERT" else word
            self._wants_table = word in _TABLE_FOLLOWS_VERB
        elif (word == "WITH" and previous == "(") or word in _CLAUSES:
            level.clause = word
        elif level.verb in _SCHEMA_VERBS and word in _OBJECTS and level.clause in _SCHEMA_VERBS:
            if level.verb == self.verb:
                self._object = self._object or word
            level.clause = word
            self._wants_table = word in ("TABLE", "VIEW")
        elif word == "INTO" and level.verb in ("MERGE", "REPLACE", "UPSERT", "COPY"):
            level.clause, self._wants_table = word, True
        elif word == "ON" and level.clause == "INDEX":
            self._wants_table = True
        elif _leads_to_source(level, previous, word, following):
            level.clause, self._wants_table = "FROM", True
        else:
            return word == "RECURSIVE"
        return True

    def _is_value(self, previous: str, word: str, following: str) -> bool:
        if word in ("TRUE", "FALSE"):
            return True
        if word[0] != '"' or _ONE_NAME.fullmatch(word) is None:
            return False
        clause = self._levels[-1].clause
        is_assigned = clause == "SET" and previous in ("SET", ",") and following == "="
        if is_assigned or clause == "COLUMNS" or (previous == "AS" and self.verb in _QUERY_VERBS):
            return False
        # Where double quotes mean a name, a model may still have put them round a value.
        return self._double_quoted_strings or previous in _BEFORE_VALUE or clause == "VALUES"

    def _bare_value_follows(self, word: str) -> bool:
        """Passwords and settings need no quotes."""
        if word == "IDENTIFIED":
            return self._levels[0].verb not in _QUERY_VERBS
        return self._levels[0].verb in ("SET", "PRAGMA")

    def tables(self) -> tuple[str, ...]:
        return tuple(name for name in self._found if name.lower() not in self._own_names)[:_MAX_TABLES]

    def summary(self, tables: tuple[str, ...]) -> str:
        by_verb = {self.verb: [self.verb, self._object] if self._object else [self.verb]}
        for table in tables:
            verb = self._found[table]
            by_verb.setdefault(verb, [verb]).append(table)
        summary = " ".join(word for words in by_verb.values() for word in words)
        if len(summary) > _MAX_SUMMARY_LENGTH:
            return summary[: _MAX_SUMMARY_LENGTH + 1].rpartition(" ")[0]
        return summary


def _leads_to_source(level: _Level, previous: str, word: str, following: str) -> bool:
    if level.verb not in _QUERY_VERBS:
        return False  # as in EXTRACT(year FROM day)
    if word == "FROM":
        return previous != "DISTINCT"
    if word == "USING":
        return level.verb in ("DELETE", "MERGE") and following != "("
    return word == "JOIN" or (word == "," and level.clause == "FROM")


def _unquoted(name: str) -> str:
    if name.isascii() and name.isidentifier():
        return name
    return ".".join(part.strip('"`[]') for part in _ONE_NAME.findall(name))
