import asyncio
import gc
import os
import socket
import weakref
from unittest.mock import ANY

import pytest
import sqlalchemy as sa
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

import spanloom
from spanloom.integrations.sqlalchemy.databases import describe
from tests.support.modes import done, entered

POSTGRES_URL = os.environ.get("SPANLOOM_TEST_POSTGRES_URL")
SECRET = "wombat7731"
POSTGRES_DRIVERS = ["postgresql+psycopg", "postgresql+asyncpg"]
on_postgres = pytest.mark.parametrize("database", POSTGRES_DRIVERS, indirect=True)

PEOPLE = sa.Table(
    "people",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.String, unique=True),
    prefixes=["TEMPORARY"],
)


class Person:
    def __init__(self, name):
        self.name = name


orm.registry().map_imperatively(Person, PEOPLE)


def make_engine(driver, **changes):
    if driver.startswith("sqlite"):
        url = sa.make_url(f"{driver}://")
    elif POSTGRES_URL:
        url = sa.make_url(POSTGRES_URL).set(drivername=driver, **changes)
    else:
        pytest.skip("SPANLOOM_TEST_POSTGRES_URL is not set; source .ci/postgres to start a server")
    return (create_async_engine if driver.endswith(("aiosqlite", "asyncpg")) else sa.create_engine)(url)


class Database:
    """A connection that was opened before tracing began."""

    def __init__(self, engine, connection):
        self.engine, self.connection = engine, connection
        url = engine.url
        self.is_postgres = url.get_backend_name() == "postgresql"
        self.attributes = {"db.system.name": url.get_backend_name()}
        if self.is_postgres:
            self.attributes |= {
                "db.namespace": url.database,
                "server.address": url.host,
                "server.port": url.port or 5432,
                "app.db.role": url.username,
            }

    async def run(self, statement, *parameters):
        if isinstance(statement, str):
            return await done(self.connection.exec_driver_sql(statement))
        return await done(self.connection.execute(statement, *parameters))

    async def run_sync(self, function):
        is_async = isinstance(self.engine, AsyncEngine)
        return await self.connection.run_sync(function) if is_async else function(self.connection)


@pytest.fixture(params=["sqlite", "sqlite+aiosqlite", *POSTGRES_DRIVERS])
async def database(request):
    engine = make_engine(request.param)
    async with entered(engine.connect()) as connection:
        database = Database(engine, connection)
        await database.run_sync(PEOPLE.create)
        await database.run(PEOPLE.insert(), [{"name": "Ada"}, {"name": SECRET}])
        yield database
    await done(engine.dispose())


@pytest.mark.parametrize("convention", ["genai", "openinference"])
async def test_query(telemetry, database, convention):
    telemetry.instrument(convention=convention, capture_content=True)
    with telemetry.tracer.start_as_current_span("request"):
        result = await database.run(
            f"SELECT name FROM people /* {SECRET} */ WHERE name = '{SECRET}' OR id < 0"
        )
    assert result.all() == [(SECRET,)]
    assert telemetry.tree() == ["request", "  SELECT people"]
    span = telemetry.one("SELECT")
    assert (span.kind.name, span.status.status_code.name) == ("CLIENT", "UNSET")
    attributes = dict(span.attributes)
    attributes.pop("openinference.span.kind", None)
    assert attributes == database.attributes | {
        "db.query.text": "SELECT name FROM people WHERE name = ? OR id < ?",
        "db.query.summary": "SELECT people",
        "db.operation.name": "SELECT",
        "app.sql.tables": ("people",),
    } | ({"app.sql.row_count": 1} if database.is_postgres else {})
    assert SECRET.encode() not in telemetry.otlp_bytes()


WITH_KEY = {"id": 9, "name": "x"}
THREE = [{"name": name} for name in "xyz"]


@pytest.mark.parametrize(
    ("arguments", "name", "rows", "batch"),
    [
        ((PEOPLE.update().values(name=PEOPLE.c.name + "!"),), "UPDATE people", 2, None),
        ((PEOPLE.delete().where(PEOPLE.c.name == SECRET),), "DELETE people", 1, None),
        (("DELETE FROM people WHERE id < 0",), "DELETE people", 0, None),
        ((PEOPLE.insert(), {"name": "x"}), "INSERT people", 1, None),
        ((PEOPLE.insert(), WITH_KEY), "INSERT people", 1, None),
        ((PEOPLE.insert().returning(PEOPLE.c.id), THREE), "BATCH INSERT people", 3, 3),
        (("CREATE TEMPORARY TABLE pets (id INTEGER)",), "CREATE TABLE pets", None, None),
    ],
)
async def test_writes(telemetry, database, arguments, name, rows, batch):
    telemetry.instrument()
    await database.run(*arguments)
    attributes = telemetry.attributes(name)
    if database.engine.driver == "psycopg" and arguments[1:] == (WITH_KEY,):
        rows = None  # psycopg forgets the count when SQLAlchemy closes the cursor, unread.
    assert (attributes.get("app.sql.row_count"), attributes.get("db.operation.batch.size")) == (rows, batch)
    assert attributes["db.operation.name"] == name.removesuffix(" people").removesuffix(" TABLE pets")
    assert SECRET.encode() not in telemetry.otlp_bytes()


async def test_executemany(telemetry, database):
    telemetry.instrument()
    await database.run(sa.text("INSERT INTO people (name) VALUES (:name)"), THREE)
    attributes = telemetry.attributes("BATCH INSERT people")
    assert attributes["db.operation.batch.size"] == 3
    assert attributes.get("app.sql.row_count") == (None if database.engine.driver == "asyncpg" else 3)


async def test_orm_flush_in_several_round_trips_is_one_span(telemetry, database):
    def add(connection):
        with orm.Session(connection.execution_options(insertmanyvalues_page_size=2)) as session:
            session.add_all([Person(name) for name in "abcde"])
            session.flush()

    telemetry.instrument()
    await database.run_sync(add)
    attributes = telemetry.attributes("BATCH INSERT people")
    assert (attributes["db.operation.batch.size"], attributes["app.sql.row_count"]) == (5, 5)


@pytest.mark.parametrize("content", [False, True])
async def test_failure(telemetry, database, content):
    telemetry.instrument(capture_content=content)
    with pytest.raises(sa.exc.IntegrityError) as caught:
        await database.run(PEOPLE.insert(), {"id": 1, "name": f"other {SECRET}"})
    span, cause = telemetry.one(), type(caught.value.orig)
    code = "23505" if database.is_postgres else "SQLITE_CONSTRAINT_PRIMARYKEY"
    assert span.status.status_code.name == "ERROR"
    assert span.attributes["db.response.status_code"] == code
    assert span.attributes["error.type"] == f"{cause.__module__}.{cause.__qualname__}"
    assert ("unique" in (span.status.description or "").lower()) == content
    assert SECRET in str(caught.value) and SECRET.encode() not in telemetry.otlp_bytes()


@on_postgres
@pytest.mark.parametrize(
    ("statement", "kept"),
    [
        ("INSERT INTO people (id, name) VALUES (9, :value)", "people_name_key"),
        ("INSERT INTO people (id, name) VALUES (NULL, :value || '2')", "not-null constraint"),
        ("SELECT CAST(CAST(:value AS TEXT) AS INTEGER)", "invalid input syntax"),
        ("SELECT CAST(:value AS INTEGER)", "invalid input"),
    ],
)
async def test_a_servers_message_loses_the_bound_values(telemetry, database, statement, kept):
    telemetry.instrument(capture_content=True)
    with pytest.raises(sa.exc.DBAPIError, match=SECRET), spanloom.tool("save"):
        await database.run(sa.text(statement), {"value": SECRET})
    assert [kept in span.status.description for span in telemetry.spans] == [True, True]
    assert SECRET.encode() not in telemetry.otlp_bytes()


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    ("sql", "name"),
    [
        (f"Select the rows from {SECRET} where you like them best", "SELECT"),
        (f"SELECT {SECRET} FROM people", "SELECT people"),
        (f"SELECT name FROM people WHERE name = {SECRET}", "SELECT people"),
    ],
)
async def test_text_that_the_database_refused_is_content(telemetry, database, sql, name, content):
    telemetry.instrument(capture_content=content)
    with pytest.raises(sa.exc.DBAPIError):
        await database.run(sa.text(sql))
    span = telemetry.one()
    assert span.name == name and "db.query.text" not in span.attributes
    assert span.attributes.get("spanloom.refused_text") == (sql if content else None)
    assert (SECRET.encode() in telemetry.otlp_bytes()) == content


def test_a_slow_wait_for_a_connection_is_a_span_and_a_quick_one_is_not(telemetry, monkeypatch):
    telemetry.instrument()
    engine = sa.create_engine("sqlite://")
    with spanloom.turn("quick"):
        engine.connect().close()
    monkeypatch.setattr("spanloom.integrations.sqlalchemy.SLOW_NANOSECONDS", 0)
    engine.connect().close()
    with spanloom.turn("slow"):
        engine.connect().close()
    assert telemetry.tree() == ["invoke_agent quick", "invoke_agent slow", "  CONNECT"]


@on_postgres
async def test_postgres_quoting(telemetry, database):
    telemetry.instrument()
    result = await database.run(rf"SELECT $a${SECRET}'$a$, E'\'{SECRET}', U&'{SECRET}' /* /* */ {SECRET} */")
    assert result.one() == (f"{SECRET}'", f"'{SECRET}", SECRET)
    assert telemetry.attributes()["db.query.text"] == "SELECT ?, ?, ?"


@on_postgres
async def test_failed_commit(telemetry, database):
    await database.run("CREATE TEMPORARY TABLE late (id INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    await database.run("INSERT INTO late VALUES (1), (1)")
    telemetry.instrument()
    with pytest.raises(sa.exc.IntegrityError):
        await done(database.connection.commit())
    assert telemetry.attributes("COMMIT")["db.response.status_code"] == "23505"


@on_postgres
async def test_server_side_cursor_has_no_count(telemetry, database):
    telemetry.instrument()
    query = sa.select(PEOPLE).execution_options(stream_results=True)
    assert len(await database.run_sync(lambda connection: connection.execute(query).all())) == 2
    assert "app.sql.row_count" not in telemetry.attributes()


@pytest.mark.parametrize("database", ["postgresql+asyncpg"], indirect=True)
async def test_cancelled_query(telemetry, database):
    telemetry.instrument()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(database.run("SELECT pg_sleep(30)"), 0.05)
    span = telemetry.one()
    assert (span.status.status_code.name, span.attributes["spanloom.ended_early"]) == ("UNSET", "cancelled")


@pytest.mark.parametrize("driver", POSTGRES_DRIVERS)
@pytest.mark.parametrize("fault", ["password", "port"])
async def test_failed_connection(telemetry, driver, fault):
    telemetry.instrument(capture_content=True)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        changes = {"host": "127.0.0.1", "port": unused.getsockname()[1]} if fault == "port" else {}
        engine = make_engine(driver, password=SECRET, **changes)
        with pytest.raises(Exception, match=r"(?i)password|connect"):
            await done(engine.connect())
    span = telemetry.one()
    assert (span.name, span.status.status_code.name) == ("CONNECT", "ERROR")
    assert span.attributes["server.port"] == (engine.url.port or 5432)
    assert SECRET.encode() not in telemetry.otlp_bytes()


@pytest.mark.parametrize("driver", ["sqlite+aiosqlite", "postgresql+asyncpg"])
async def test_concurrent_queries_on_a_new_engine(telemetry, driver):
    async def request(number):
        with telemetry.tracer.start_as_current_span(f"request {number}"):
            async with engine.connect() as connection:
                await connection.exec_driver_sql(f"SELECT 1 AS column_{number}")

    telemetry.instrument()
    engine = make_engine(driver)
    await asyncio.gather(*map(request, range(10)))
    await engine.dispose()
    names = {span.context.span_id: span.name for span in telemetry.spans}
    found = [
        (names[span.parent.span_id], span.attributes["db.query.text"]) for span in telemetry.named("SELECT")
    ]
    assert sorted(found) == [(f"request {n}", f"SELECT ? AS column_{n}") for n in range(10)]
    assert len(names) == 20


def select_one(engine):
    with engine.connect() as connection:
        return connection.scalar(sa.text("SELECT 1"))


def test_undo_is_exact(telemetry):
    before = [dict(vars(kind)) for kind in (sa.Connection, sa.Engine)]
    engine = sa.engine_from_config({"sqlalchemy.url": "sqlite://"})
    for _ in range(2):
        telemetry.instrument()
        select_one(engine)
        spanloom.uninstrument()
        select_one(engine)
    assert telemetry.tree() == ["SELECT", "SELECT"]
    assert [dict(vars(kind)) for kind in (sa.Connection, sa.Engine)] == before
    assert not engine._has_events


def test_a_columns_default_query(telemetry):
    key = sa.Column("id", sa.String, primary_key=True, default=sa.func.lower("A"))
    table = sa.Table("keys", sa.MetaData(), key, implicit_returning=False)
    with sa.create_engine("sqlite://").begin() as connection:
        table.create(connection)
        telemetry.instrument()
        connection.execute(table.insert())
    assert telemetry.tree() == ["SELECT", "INSERT keys"]


def test_suppressed_and_unsampled(telemetry):
    engine = sa.create_engine("sqlite://")
    telemetry.instrument()
    with suppress_instrumentation():
        assert select_one(engine) == 1
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    assert select_one(engine) == 1
    assert not telemetry.spans


def test_engines_are_not_kept(telemetry):
    telemetry.instrument()
    engine = sa.create_engine("sqlite://")
    select_one(engine)
    engine.dispose()
    reference = weakref.ref(engine)
    del engine
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sqlite:////home/ada/sales.db", {"namespace": "sales.db"}),
        ("sqlite:///file:sales.db?mode=ro&uri=true", {"namespace": "sales.db"}),
        (
            "mysql://app:pw@db/shop",
            {"namespace": "shop", "server_address": "db", "server_port": 3306, "role": "app"},
        ),
        ("postgresql:///shop?host=/run/pg&password=pw", {"namespace": "shop", "server_address": "/run/pg"}),
        ("postgresql://app:p@ss@db:6543", {"server_address": "db", "server_port": 6543, "role": "app"}),
        (
            "postgresql://app:pa@ss/X@db:6543/shop",
            {"namespace": "shop", "server_address": "db", "server_port": 6543, "role": "app"},
        ),
        ("postgresql://app:p@a@ss/X/Y@db", {"server_address": "db", "server_port": 5432, "role": "app"}),
        ("postgresql://app:pa@ss?X@db/shop?sslmode=require", {}),
        (f"postgresql://{'a1' * 20}@db", {"server_address": "db", "server_port": 5432}),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dpw", {"system": "microsoft.sql_server"}),
    ],
)
def test_what_a_url_gives(url, expected):
    engine = sa.create_mock_engine(url, None)
    engine.url = sa.make_url(url)
    assert describe(engine).present() == {"system": ANY} | expected
