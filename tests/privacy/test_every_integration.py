import re

import pytest

from spanloom.privacy.store import flush
from spanloom.testing import assert_no_leaks
from tests.privacy.planted import SCENARIOS, Plant
from tests.support.secrets import API_KEY, CARD, EMAIL

pytestmark = [
    pytest.mark.parametrize("name", SCENARIOS),
    pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning"),  # legacy completions
]
every_convention = pytest.mark.parametrize(
    ("convention", "version"), [("genai", "1.41"), ("genai", "0.1"), ("openinference", "1.41")]
)


async def run(telemetry, name, **settings):
    """The places that were planted, and everything that a backend would receive."""
    telemetry.instrument(**{"detail": "steps", "convention": "both"} | settings)
    await SCENARIOS[name](plant := Plant())
    assert telemetry.spans
    return plant.places, telemetry.otlp_bytes().decode("latin-1")


def places_in(text):
    return set(re.findall(r"MARK_(\w+?)_(?!\w)", text))


def secrets_in(text):
    return [secret for secret in (EMAIL, CARD, API_KEY) if secret in text]


@every_convention
async def test_defaults_export_no_content(telemetry, name, convention, version):
    _, sent = await run(telemetry, name, convention=convention, genai_version=version, detail=None)
    assert (places_in(sent), secrets_in(sent), "MARK" in sent) == (set(), [], False)


@every_convention
async def test_content_is_exported_without_its_secrets(telemetry, name, convention, version):
    settings = {"convention": convention, "genai_version": version, "capture_content": "SPAN_AND_EVENT"}
    planted, sent = await run(telemetry, name, **settings)
    assert (places_in(sent) - {"uri"}, secrets_in(sent)) == (planted, [])
    assert_no_leaks(telemetry.spans, logs=telemetry.logs)


async def test_credentials_never_leave(telemetry, name):
    tiers = dict.fromkeys(("user_content", "retrieved_content", "tool_results", "sql_results"), "keep")
    planted, sent = await run(telemetry, name, capture_content="SPAN_AND_EVENT", privacy=tiers)
    assert secrets_in(sent) == ([EMAIL, CARD] if planted else [])


async def test_a_dropped_tier_returns_nowhere(telemetry, name):
    tiers = {"retrieved_content": "drop", "tool_results": "drop"}
    planted, sent = await run(telemetry, name, capture_content="SPAN_AND_EVENT", privacy=tiers)
    assert not places_in(sent) & {"chunk", "chunk_metadata", "result"}
    assert planted & {"question"} <= places_in(sent)


async def test_with_a_store_the_content_is_only_there(telemetry, name, tmp_path):
    planted, sent = await run(telemetry, name, content_store=tmp_path, capture_content="SPAN_AND_EVENT")
    assert flush()
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert (places_in(sent), places_in(stored) - {"uri"}, secrets_in(sent + stored)) == (set(), planted, [])
