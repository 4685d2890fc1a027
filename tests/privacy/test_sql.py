import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlglot.tokens import TokenType

from spanloom.privacy.sql.errors import message_of
from spanloom.privacy.sql.sanitiser import MAX_LENGTH, sanitise

SECRET = "wombat"
SYSTEMS = ["postgresql", "mysql", "sqlite", "microsoft.sql_server", "oracle.db", "snowflake", None]


@pytest.mark.parametrize(
    ("system", "sql", "text"),
    [
        (
            None,
            "SELECT 1, 2.5, .5, 1e-9, 0xFF, 1_000, -3, TRUE, a1, t2.b",
            "SELECT ?, ?, ?, ?, ?, ?, -?, ?, a1, t2.b",
        ),
        (None, "SELECT 'it''s', N'x', x'AB', _utf8'x', DATE '2020-01-01'", "SELECT ?, ?, ?, ?, DATE ?"),
        (None, "\ufeff\r\n select a -- it's\r\n from t /* 'x' */ # y", "select a from t"),
        (None, "/* note */ SELECT count(*)/* x */ FROM t", "SELECT count(*) FROM t"),
        (
            "postgresql",
            "SELECT $1, %(a_1)s, %s, :b2, a[1:2], j #> '{a}'",
            "SELECT $1, %(a_1)s, %s, :b2, a[?:?], j #> ?",
        ),
        ("postgresql", "SELECT $$a'b$$, $x$ $$ $x$, E'a\\'b' /* /* */ c */", "SELECT ?, ?, ?"),
        (
            "postgresql",
            "SELECT a LIKE 'x' ESCAPE '\\', b LIKE 'y' ESCAPE '\\'",
            "SELECT a LIKE ? ESCAPE ?, b LIKE ? ESCAPE ?",
        ),
        (
            "postgresql",
            'SELECT "Name" FROM "T" WHERE r = "EMEA" OR r IN ("a")',
            'SELECT "Name" FROM "T" WHERE r = ? OR r IN (?)',
        ),
        ("mysql", 'SELECT `a b`, \'O\\\'Brien\', "x\\"y", "z" # c', "SELECT `a b`, ?, ?, ?"),
        ("sqlite", 'SELECT "T"."a", "b" AS "c" FROM "T"', 'SELECT "T"."a", ? AS "c" FROM "T"'),
        ("sqlite", 'INSERT INTO t ("order") VALUES ("x")', 'INSERT INTO t ("order") VALUES (?)'),
        ("sqlite", 'UPDATE t SET "order"="x"', 'UPDATE t SET "order"=?'),
        ("microsoft.sql_server", "SELECT [a b], $12 FROM #t", "SELECT [a b], $? FROM #t"),
        ("oracle.db", "SELECT q'[it's]', nq'!a'b!' FROM v$x", "SELECT ?, ? FROM v$x"),
        (
            None,
            "SELECT a FROM t WHERE b IN (1, 2, 3) AND c IN (%s, %s)",
            "SELECT a FROM t WHERE b IN (?) AND c IN (%s)",
        ),
        (None, "INSERT INTO t VALUES (1, 'a'), (2, 'b')", "INSERT INTO t VALUES (?, ?)"),
        (None, "SELECT a FROM t WHERE n = 5 AND b = 'open", "SELECT a FROM t WHERE n = ? AND b = …"),
        (None, "", "?"),
        ("postgresql", "With the given schema I cannot find x@example.com", "?"),
        ("postgresql", "With regret, Ada is not in the table", "?"),
        ("postgresql", "Select the orders of x@example.com", "?"),
        ("postgresql", "select 1; This finds Ada's orders", "select ?; …"),
        ("postgresql", "select 1; with that you find Ada; select 2", "select ?; …"),
        ("postgresql", "select 1;; select 2;", "select ?;; select ?;"),
        (
            "postgresql",
            'SELECT lower("Some Name"), "Total", o."Due Date" FROM "Order Details" o',
            'SELECT lower(?), "Total", o."Due Date" FROM "Order Details" o',
        ),
        ("mysql", "SELECT sum(pay) AS `Pay of Ada` FROM t", "SELECT sum(pay) AS ? FROM t"),
        ("postgresql", 'SET ROLE "x@example.com"', "SET ROLE ?"),
        ("postgresql", "SET SESSION AUTHORIZATION ada", "SET SESSION AUTHORIZATION ?"),
        ("postgresql", 'GRANT SELECT ON t TO "x@example.com"', "GRANT SELECT ON t TO ?"),
        ("duckdb", 'ATTACH "postgresql://u:pw@h/d" AS db', "ATTACH ? AS db"),
        ("duckdb", 'SELECT * FROM "x@example.com.csv"', "SELECT * FROM ?"),
    ],
)
def test_text(system, sql, text):
    assert sanitise(sql, system).text == text


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 'wombat",
        'SELECT "wombat',
        "SELECT $a$ wombat $b$",
        "SELECT 1$$wombat$$",
        "SELECT 1 -- a\r'b\nwombat --'",
        "SELECT a$$'$$ wombat $$'--$$",
        "SELECT 1 /* wombat",
        "SELECT 1 /* /* */ wombat */",
        "SELECT 'O'wombat' , 'D'Arcy'",
        "SELECT 'the dogs' wombat'",
        "SELECT 'a\\' , ' wombat ' , 'b\\'",
        "SELECT ‘wombat’, “wombat”",
        "SELECT 1 --'\n wombat'",
        "SELECT a FROM t WHERE b IN ['wombat']",
        'SELECT a FROM t WHERE b IS DISTINCT FROM c AND d LIKE "wombat"',
        "CREATE USER a IDENTIFIED BY wombat",
        'ALTER ROLE a PASSWORD "wombat"',
        "SET app.tenant = wombat",
        "SET app.tenant TO wombat",
        "PRAGMA key = wombat",
        "What did the wombat earn?",
        "SELECT '" + "x" * MAX_LENGTH + "', wombat",
    ],
    ids=lambda sql: sql[:40],
)
def test_fails_closed(system, sql):
    if "\\" in sql and system in ("postgresql", "sqlite", "microsoft.sql_server", "oracle.db"):
        sql = sql.replace("'b\\'", "'b'")
    assert SECRET not in repr(sanitise(sql, system))


@pytest.mark.parametrize("system", ["mysql", "sqlite", "microsoft.sql_server", None])
@pytest.mark.parametrize(
    "sql",
    [
        'SELECT "wombat"',
        'SELECT trim(a FROM "wombat")',
        'SELECT a IS DISTINCT FROM "wombat"',
        'SELECT f(a, "wombat.x") FROM t JOIN u ON a = b AND "wombat" = c',
        'INSERT INTO t (a) SELECT ("wombat")',
        'INSERT INTO t VALUE ("wombat")',
        'UPDATE t SET a = 1, b = "wombat" WHERE "wombat" = c',
        'SELECT a FROM t INTO OUTFILE "wombat"',
        'SELECT a FROM f("wombat")',
        'SELECT "a" "wombat"',
    ],
)
def test_double_quotes_that_may_be_strings(system, sql):
    assert SECRET not in repr(sanitise(sql, system))


@pytest.mark.parametrize("system", ["sqlite", "microsoft.sql_server", None])
def test_a_quote_in_a_bracketed_name(system):
    assert sanitise("SELECT [a'], ' wombat ', [b']", system).text == "SELECT …"


@pytest.mark.parametrize(
    ("sql", "summary", "tables"),
    [
        (
            'select * from a x, s.b as y join "C d" on 1 = 1, e where f in (1, 2)',
            "SELECT a s.b C d e",
            "a|s.b|C d|e",
        ),
        ("SELECT extract(year FROM d) FROM (SELECT d FROM a) x, b ORDER BY c, d", "SELECT a b", "a|b"),
        ("SELECT 1 FROM (a JOIN b USING (id)), unnest(c) FOR UPDATE OF a", "SELECT a b", "a|b"),
        ("(SELECT 1 FROM a) UNION SELECT 2 FROM a", "SELECT a", "a"),
        ("WITH RECURSIVE x(n) AS (SELECT 1 FROM a), y AS (SELECT 2) SELECT * FROM x, y", "SELECT a", "a"),
        ("WITH x AS (SELECT 1 FROM a) DELETE FROM b USING x", "DELETE b SELECT a", "a|b"),
        ("INSERT OR REPLACE INTO a (x) SELECT replace(x, 1, 2) FROM b", "INSERT a SELECT b", "a|b"),
        ("INSERT INTO a VALUES (1) ON CONFLICT (x) DO UPDATE SET y = 1, z = 2", "INSERT a", "a"),
        ("INSERT INTO a VALUES (1) ON DUPLICATE KEY UPDATE y = 1", "INSERT a", "a"),
        ("UPDATE ONLY a SET x = 1 FROM b", "UPDATE a b", "a|b"),
        ("MERGE INTO a USING b ON x = y WHEN MATCHED THEN UPDATE SET x = 1", "MERGE a b", "a|b"),
        ("CREATE TEMP TABLE IF NOT EXISTS a (x int REFERENCES b ON DELETE CASCADE)", "CREATE TABLE a", "a"),
        ("CREATE INDEX i ON a (x)", "CREATE INDEX a", "a"),
        ("TRUNCATE TABLE a", "TRUNCATE a", "a"),
        ("EXPLAIN SELECT 1 FROM a", "EXPLAIN SELECT a", "a"),
        ("SELECT 1 FROM a; DROP TABLE b", "SELECT a DROP b", "a|b"),
        ("SAVEPOINT sa_savepoint_17", "SAVEPOINT", None),
    ],
)
def test_outline(sql, summary, tables):
    statement = sanitise(sql, "postgresql")
    assert statement[1:] == (summary, summary.split()[0], tables and tuple(tables.split("|")))


def test_a_long_summary_ends_at_a_word():
    names = [f"table_number_{n:03}" for n in range(100)]
    summary = sanitise("SELECT 1 FROM " + ", ".join(names)).summary
    assert len(summary) <= 255 and summary.split()[1:] == names[:14]


AWKWARD = [
    "'",
    '"',
    "`",
    "\\",
    "$",
    "$$",
    "$a$",
    "--",
    "/*",
    "*/",
    "#",
    "[",
    "]",
    "\n",
    " ",
    ";",
    "E",
    "1",
    SECRET,
]
awkward_text = st.lists(st.sampled_from(AWKWARD), max_size=12).map("".join)


def quotings(system):
    def doubled(quote):
        return lambda text: quote + text.replace(quote, quote * 2) + quote

    def escaped(quote, prefix=""):
        return lambda text: prefix + quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote

    def comment(text):
        return f"1 /* {text.replace('*', '')} */ -- {text.replace(chr(10), '')}\n"

    return {
        "postgresql": [doubled("'"), escaped("'", "E"), lambda text: f"$tag${text}$tag$", comment],
        "mysql": [escaped("'"), escaped('"'), comment],
        "sqlite": [doubled("'"), doubled('"'), comment],
    }[system]


@settings(max_examples=250)
@given(st.data(), st.sampled_from(["postgresql", "mysql", "sqlite"]), st.booleans())
def test_no_literal_survives_wherever_the_text_ends(data, system, is_known):
    values = data.draw(
        st.lists(st.tuples(st.sampled_from(quotings(system)), awkward_text), min_size=1, max_size=4)
    )
    sql = "SELECT a FROM t WHERE " + " OR ".join(f"b = {quote(text + SECRET)}" for quote, text in values)
    system = system if is_known else None
    assert sanitise(sql, system).summary == "SELECT t"
    for end in range(len(sql) + 1):
        assert SECRET not in repr(sanitise(sql[:end], system))


@settings(max_examples=500)
@given(
    awkward_text, awkward_text, st.sampled_from([("postgresql", "postgres"), ("mysql",) * 2, ("sqlite",) * 2])
)
def test_whatever_survives_is_a_name_to_sqlglot(before, after, names):
    sql = f"SELECT {before} {SECRET} {after}"
    try:
        tokens = sqlglot.tokenize(sql, names[1])
    except sqlglot.errors.TokenError:
        return
    as_names = sum(
        t.text.count(SECRET) for t in tokens if t.token_type in (TokenType.VAR, TokenType.IDENTIFIER)
    )
    assert sanitise(sql, names[0]).text.count(SECRET) <= as_names


@pytest.mark.parametrize("system", ["postgresql", "sqlite", None])
@pytest.mark.parametrize(
    "unit",
    [
        "'",
        '"',
        "'\\",
        "$a",
        "$a$ $b",
        "/*",
        "/* */",
        "[",
        "[a ",
        "(",
        "q'[",
        "a.",
        "#",
        "_",
        "IN (?,",
        "VALUES (?),",
        " ",
    ],
)
def test_hostile_repetition_is_read_to_the_limit(system, unit):
    statement = sanitise("SELECT " + unit * 100_000, system)
    assert statement.verb == "SELECT" and len(statement.text) <= MAX_LENGTH + 1


@pytest.mark.parametrize("table", ['"x@example.com.csv"', '"ada.csv"', 's."/home/ada/x"', '"123-45-6789"'])
def test_a_quoted_table_that_is_not_a_name_stays_out_of_the_summary(table):
    assert sanitise(f"SELECT * FROM {table} JOIN t", "duckdb")[1:] == ("SELECT t", "SELECT", ("t",))


class Error(Exception):
    """The root of a DB-API driver's exceptions."""


class DatabaseError(Error):
    pass


class InterfaceError(Error):
    pass


@pytest.mark.parametrize("kind", [Error, DatabaseError, InterfaceError])
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Conversion failed for 'wombat'", "Conversion failed for ?"),
        ("<class 'asyncpg.DataError'>: bad input for $1: 'wombat'", "asyncpg.DataError: bad input for $1: ?"),
    ],
)
def test_any_error_of_a_driver_loses_the_values_that_it_quotes(kind, message, expected):
    assert message_of(kind(message)) == expected
    assert message_of(ValueError(message)) == message
