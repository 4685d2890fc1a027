"""Statements through SQLAlchemy, on SQLite in memory."""

from __future__ import annotations

import asyncio
from typing import Any

import sqlalchemy
import sqlalchemy.ext.asyncio

from benchmarks.workloads import Workload
from benchmarks.workloads.text import Prose

_TABLE = "CREATE TABLE fct_revenue AS SELECT 'EMEA' AS region, '2026-09-30' AS closed, 1200 AS amount"
_SELECT = "SELECT region, SUM(amount) AS {name} FROM fct_revenue WHERE {conditions} GROUP BY region"


def statement(conditions: int = 2, repeats: bool = True, is_async: bool = False) -> Workload:
    """One statement with new parameters each time, or else new SQL with literals, as a model writes it."""
    prose, connection = Prose(), connect(is_async)
    bound = " OR ".join(f"amount > :least_{number}" for number in range(conditions))
    fixed = sqlalchemy.text(_SELECT.format(name="total", conditions=bound))

    def prepare() -> tuple[Any, dict[str, int]]:
        amounts = [prose.random.randrange(100_000) for _ in range(conditions)]
        if repeats:
            return fixed, {f"least_{number}": amount for number, amount in enumerate(amounts)}
        literal = " OR ".join(f"(amount > {amount} AND region <> 'R{amount}')" for amount in amounts)
        return sqlalchemy.text(_SELECT.format(name=prose.identifier("t")[:10], conditions=literal)), {}

    def call(sent: tuple[Any, dict[str, int]]) -> Any:
        result = connection.execute(*sent)
        return result if is_async else result.all()  # An async result arrives already fetched.

    return Workload(prepare, call, is_async)


def bulk_insert(rows: int = 20) -> Workload:
    prose, connection = Prose(), connect(is_async=False)
    table = sqlalchemy.Table("fct_revenue", sqlalchemy.MetaData(), autoload_with=connection)

    def prepare() -> list[dict[str, Any]]:
        return [{"region": prose.identifier(""), "amount": prose.random.randrange(9000)} for _ in range(rows)]

    return Workload(prepare, lambda sent: connection.execute(table.insert(), sent))


def connect(is_async: bool) -> Any:
    # The factories are looked up late, because the official instrumentor replaces them.
    if not is_async:
        connection = sqlalchemy.create_engine("sqlite://").connect()
        connection.exec_driver_sql(_TABLE)
        return connection
    run = asyncio.get_event_loop().run_until_complete
    opened = run(sqlalchemy.ext.asyncio.create_async_engine("sqlite+aiosqlite://").connect().start())
    run(opened.exec_driver_sql(_TABLE))
    return opened
