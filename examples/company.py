"""A small made-up company: its documents, warehouse and ticket desk. It uses no agent framework."""

from __future__ import annotations

import json
import os
import re
import sqlite3
from typing import NamedTuple

import sqlalchemy

AGENT_NAME = "enterprise-assistant"
CHAT_MODEL = os.environ.get("EXAMPLE_CHAT_MODEL", "gpt-4o-mini")
EMBEDDING_MODEL = os.environ.get("EXAMPLE_EMBEDDING_MODEL", "text-embedding-3-small")
RERANK_MODEL = "word-overlap"
INDEX_NAME = "finance-docs"
TOP_K, TOP_N = 4, 2
CONVERSATION_ID = "conversation-42"

QUESTION = "What was last quarter's revenue in EMEA? Open a ticket if it is below plan."
INSTRUCTIONS = (
    "You assist the finance team. Look up definitions with search_docs, and figures with run_sql in the "
    "table fct_revenue(quarter, region, revenue, plan). Last quarter was '2026-Q4'."
)
REWRITE_PROMPT = "Rewrite this as a short search query, and reply with the query alone: {query}"


class Page(NamedTuple):
    id: str
    version: str
    text: str


DOCUMENTS = (
    Page("revenue-definition", "7", "Revenue is recognised net of refunds, by region and fiscal quarter."),
    Page("plan-variance-policy", "3", "When quarter revenue in a region is below plan, open a ticket."),
    Page("emea-region", "2", "The EMEA region covers Europe, the Middle East and Africa."),
    Page("fiscal-calendar", "5", "Each fiscal quarter ends with a calendar quarter."),
    Page("travel-policy", "11", "Book economy class for flights shorter than six hours."),
    Page("laptop-refresh", "1", "Laptops are replaced after three years."),
)

_WAREHOUSE = """
CREATE TABLE fct_revenue (quarter TEXT, region TEXT, revenue INTEGER, plan INTEGER);
INSERT INTO fct_revenue VALUES
    ('2026-Q3', 'EMEA', 4400000, 4300000),
    ('2026-Q4', 'EMEA', 4200000, 4500000),
    ('2026-Q4', 'APAC', 3100000, 2900000);
PRAGMA query_only = ON;
"""


def _connect() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.executescript(_WAREHOUSE)
    return connection


# Each connection gets its own read-only copy, so any thread may query and a model's SQL can change nothing.
engine = sqlalchemy.create_engine("sqlite://", creator=_connect, poolclass=sqlalchemy.NullPool)
tickets: list[str] = []


def run_sql(query: str) -> str:
    """Run a read-only SQL query on the finance warehouse."""
    with engine.connect() as connection:
        return json.dumps([dict(row) for row in connection.exec_driver_sql(query).mappings()])


def create_ticket(title: str) -> str:
    """Open a ticket for the finance team."""
    tickets.append(title)
    return f"Opened FIN-{1000 + len(tickets)}."


def relevance(query: str, text: str) -> float:
    """The reranking model: the share of the query's words that the text has."""
    wanted, present = (set(re.findall(r"\w+", words.lower())) for words in (query, text))
    return round(len(wanted & present) / max(len(wanted), 1), 3)
