"""The contract for retrievers, on the PostgreSQL with pgvector that SPANLOOM_TEST_PGVECTOR_URL names."""

import os

import pytest
import sqlalchemy as sa
from pgvector.sqlalchemy import Vector
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.modes import done
from tests.support.retriever_contract import OWNER, PAGES, VECTOR, RetrieverContract, documents_of

URL = os.environ.get("SPANLOOM_TEST_PGVECTOR_URL")
pytestmark = pytest.mark.skipif(not URL, reason="needs PostgreSQL with pgvector")


class Base(orm.DeclarativeBase):
    pass


class Atlas(Base):
    __tablename__ = "atlas"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    text: orm.Mapped[str]
    source: orm.Mapped[str]
    date: orm.Mapped[str]
    owner: orm.Mapped[str]
    embedding = orm.mapped_column(Vector(8))


def url_for(driver):
    return sa.make_url(URL).set(drivername=f"postgresql+{driver}")


@pytest.fixture(scope="module")
def engine():
    engine = sa.create_engine(url_for("psycopg"))
    with orm.Session(engine) as session, session.begin():
        session.execute(sa.text("CREATE EXTENSION IF NOT EXISTS vector"))
        Base.metadata.create_all(session.connection())
        session.add_all(
            Atlas(id=page.number, text=page.text, embedding=page.vector, **page.metadata) for page in PAGES
        )
    yield engine
    Base.metadata.drop_all(engine)
    engine.dispose()


class TestPgvector(RetrieverContract):
    store, is_distance, records_filter = "pgvector", True, False

    def comparable(self, result):
        return [tuple(row) for row in result]

    @pytest.fixture
    async def search(self, is_async, engine):
        other = create_async_engine(url_for("asyncpg")) if is_async else engine
        connection = await done(other.connect())
        await done(connection.execution_options(isolation_level="AUTOCOMMIT"))

        def search(how):
            if how == "positions":  # as text, with no label on the distance
                distance = "embedding <-> cast(:v as vector)"
                sql = f"select *, {distance} from atlas where owner = :o order by 7 limit 2"
                return connection.execute(sa.text(sql), {"v": str(VECTOR), "o": OWNER})
            distance = Atlas.embedding.cosine_distance(VECTOR[:3] if how == "fail" else VECTOR).label(
                "distance"
            )
            columns = [Atlas.__table__, distance, *[sa.func.pg_sleep(5)] * (how == "stall")]
            return connection.execute(
                sa.select(*columns).where(Atlas.owner == OWNER).order_by(distance).limit(2)
            )

        yield search
        await done(connection.close())
        await done(other.dispose())


def test_literals_and_comments_name_nothing(telemetry, engine):
    telemetry.instrument()
    sql = f"""WITH near AS (SELECT 'from MARK' AS note, id FROM public.atlas a
        WHERE a.owner <> $$x or MARK = 1$$ /* and MARK = 2 */ ORDER BY embedding <=> '{VECTOR}' LIMIT 2)
        SELECT id FROM near"""
    with engine.connect() as connection:
        assert connection.exec_driver_sql(sql).all() == [(1,), (2,)]
    assert telemetry.attributes("retrieval public.atlas")["app.retrieval.filter_keys"] == ("owner",)
    assert b"MARK" not in telemetry.otlp_bytes()


def test_orm_query_keeps_its_rows_and_its_statement_span(telemetry, engine):
    telemetry.instrument()
    with orm.Session(engine) as session:
        nearest = Atlas.embedding.l2_distance(VECTOR)
        assert [row.id for row in session.query(Atlas).order_by(nearest).limit(2)] == [1, 2]
        assert session.query(Atlas).where(Atlas.id > 9).order_by(nearest).all() == []
        streamed = session.scalars(sa.select(Atlas).order_by(nearest), execution_options={"yield_per": 1})
        assert [row.id for row in streamed] == [1, 2, 3]
        session.execute(sa.text("SELECT id FROM atlas ORDER BY point(id, id) <-> point(0, 0)"))
    assert telemetry.tree() == ["retrieval atlas", "  SELECT atlas"] * 3 + ["SELECT atlas"]
    found, empty, unread = telemetry.named("retrieval")
    assert [(each["id"], each["source"]) for each in documents_of(found)] == [
        ("1", "page-1.md"),
        ("2", "page-2.md"),
    ]
    assert (empty.attributes["app.retrieval.returned"], unread.attributes.get("app.retrieval.returned")) == (
        0,
        None,
    )
