"""The scenarios that every retriever must pass: a framework's, a store's, or the application's own.

Subclass `RetrieverContract`, describe what the retriever can know, and give it a `search` fixture.
"""

import asyncio
import json
from typing import NamedTuple

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

import spanloom
from tests.support.modes import done
from tests.support.unchanged import assert_unchanged

QUERY = "which way is QUERYMARK"
OWNER = "OWNERMARK"
COMPONENT = 0.4375  # in every vector, and exact as a 32-bit float


class Page(NamedTuple):
    number: int
    text: str
    vector: list

    @property
    def uuid(self):
        return f"00000000-0000-0000-0000-00000000000{self.number}"

    @property
    def metadata(self):
        return {"source": f"page-{self.number}.md", "date": "2026-03-01", "owner": OWNER}


PAGES = [
    Page(1, "North is where TEXTMARK the needle points.", [1.0, 0.125, *[COMPONENT] * 6]),
    Page(2, "North east lies TEXTMARK between the two.", [0.5, 0.75, *[COMPONENT] * 6]),
    Page(3, "East is where TEXTMARK the sun rises.", [0.0, 1.0, *[COMPONENT] * 6]),
]
VECTOR = [1.0, 0.0, *[COMPONENT] * 6]


def documents_of(span):
    return json.loads(span.attributes["gen_ai.retrieval.documents"])


class RetrieverContract:
    """`search(how)` asks for the best two pages of OWNER.

    `how` is `keywords`, `positions`, `fail` or `stall`. The fixture skips if there is no form for `is_async`.
    """

    data_source = "atlas"
    store = None
    ids = ("1", "2")
    is_distance = False
    knows_query = False  # otherwise it is given a vector
    knows_pages = True  # their texts and metadata
    filter_keys = ("owner",)
    records_filter = True
    can_stall = True

    def comparable(self, result):
        """The result, without what differs between two searches."""
        return result

    @pytest.mark.parametrize("how", ["keywords", "positions"])
    async def test_one_span_and_no_content_by_default(self, telemetry, search, how):
        telemetry.instrument()
        await done(search(how))
        span = telemetry.one("retrieval")
        assert [each for each in telemetry.spans if each.parent is None] == [span]
        documents = documents_of(span)
        scores = [document.pop("score") for document in documents]
        assert scores == sorted(set(scores), reverse=not self.is_distance)
        known = [{"source": f"page-{n}.md", "date": "2026-03-01"} if self.knows_pages else {} for n in (1, 2)]
        assert documents == [{"id": each, **rest} for each, rest in zip(self.ids, known, strict=True)]
        expected = {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.data_source.id": self.data_source,
            "gen_ai.request.top_k": 2,
            "gen_ai.retrieval.documents": span.attributes["gen_ai.retrieval.documents"],
            "app.retrieval.store": self.store,
            "app.retrieval.returned": 2,
            "app.retrieval.top_score": scores[0],
            "app.retrieval.score_is_distance": self.is_distance or None,
            "app.retrieval.filter_keys": self.filter_keys,
            "app.retrieval.doc_sources": ("page-1.md", "page-2.md") if self.knows_pages else None,
            "app.retrieval.doc_dates": ("2026-03-01",) * 2 if self.knows_pages else None,
        }
        assert span.name == f"retrieval {self.data_source}"
        assert dict(span.attributes) == {key: value for key, value in expected.items() if value is not None}
        assert b"MARK" not in telemetry.otlp_bytes()

    async def test_content_in_both_conventions_but_never_a_vector(self, telemetry, search):
        telemetry.instrument(capture_content=True, convention="both")
        await done(search("keywords"))
        span = telemetry.one("retrieval")
        attributes, text = span.attributes, PAGES[0].text if self.knows_pages else None
        assert attributes["openinference.span.kind"] == "RETRIEVER"
        assert attributes["retrieval.documents.1.document.id"] == self.ids[1]
        assert attributes.get("retrieval.documents.0.document.content") == text
        assert documents_of(span)[0].get("content") == text
        assert attributes.get("gen_ai.retrieval.query.text") == (QUERY if self.knows_query else None)
        assert (OWNER in attributes.get("app.retrieval.filter", "")) == bool(
            self.records_filter and self.filter_keys
        )
        assert str(COMPONENT).encode() not in telemetry.otlp_bytes()

    async def test_beneath_the_applications_own_span_it_is_still_one_search(self, telemetry, search):
        telemetry.instrument()
        with spanloom.turn("helper"), spanloom.step("look"):
            await done(search("keywords"))
            await done(search("keywords"))
        assert (
            telemetry.tree().count(f"    retrieval {self.data_source}")
            == len(telemetry.named("retrieval"))
            == 2
        )
        assert telemetry.attributes("invoke_agent")["app.documents.ids"] == self.ids

    async def test_failure(self, telemetry, search):
        telemetry.instrument()
        with pytest.raises(Exception) as raised:
            await done(search("fail"))
        span = telemetry.one("retrieval")
        assert span.status.status_code is StatusCode.ERROR
        assert span.attributes["error.type"].endswith(type(raised.value).__name__)
        assert "app.retrieval.returned" not in span.attributes
        assert b"MARK" not in telemetry.otlp_bytes()
        telemetry.instrument(capture_content=True)
        with pytest.raises(type(raised.value)):
            await done(search("fail"))
        assert str(COMPONENT).encode() not in telemetry.otlp_bytes()

    @pytest.mark.parametrize("is_async", [True])
    async def test_cancelled(self, telemetry, search):
        if not self.can_stall:
            pytest.skip("nothing makes this search wait")
        telemetry.instrument()
        task = asyncio.ensure_future(search("stall"))
        async with asyncio.timeout(30):
            await asyncio.sleep(0)  # The task starts.
            while not telemetry.open:
                await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        span = telemetry.one("retrieval")
        assert span.attributes["spanloom.ended_early"] == "cancelled"
        assert span.status.status_code is not StatusCode.ERROR

    async def test_unsampled(self, telemetry, search):
        telemetry.use_provider(sampler=ALWAYS_OFF)
        telemetry.instrument()
        await done(search("keywords"))
        assert not telemetry.spans
        assert [
            point.count
            for point in telemetry.metrics()["gen_ai.client.operation.duration"]
            if point.attributes["gen_ai.operation.name"] == "retrieval"
        ] == [1]

    async def test_same_as_untraced(self, telemetry, search):
        loop = asyncio.get_running_loop()  # The async clients belong to it.

        async def program():
            return self.comparable(await done(search("keywords")))

        def run():
            return asyncio.run_coroutine_threadsafe(program(), loop).result(60)

        await program()  # A first search may warn or log once.
        outcome = await asyncio.to_thread(assert_unchanged, telemetry, run, capture_content=True)
        assert not isinstance(outcome, Exception)
