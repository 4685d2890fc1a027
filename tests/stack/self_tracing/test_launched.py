"""Whole processes under the launcher, with traces, metrics and logs on."""

from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.stack.self_tracing import script
from tests.support.launched import run_launched

ROOT = Path(__file__).parents[3]
# The frameworks' own switches for content, and the SDK's for Python's logging.
TALKATIVE = {
    "ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN": "1",
    "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "true",
    "ENABLE_SENSITIVE_DATA": "true",
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental,gen_ai_tool_definitions",
    "OTEL_PYTHON_LOGGING_AUTO_INSTRUMENTATION_ENABLED": "true",
}
EVERY = "Strands PydanticAI ADK AgentFramework"


def launch(directory, names, model=script.answer, **variables):
    app = Path(__file__).with_name("app.py")
    return run_launched(app, model, directory, FRAMEWORKS=names, PYTHONPATH=str(ROOT), **variables)


def measured_input_tokens(data):
    latest = {
        (scope.scope.name, str(point.attributes)): point.sum
        for resource in ExportMetricsServiceRequest.FromString(data).resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.histogram.data_points
        if metric.name == "gen_ai.client.token.usage" and '"input"' in str(point.attributes)
    }
    return sum(latest.values())


@pytest.mark.parametrize(
    ("names", "variables"), [("Strands", {}), (EVERY, TALKATIVE)], ids=["strands", "all"]
)
def test_no_marker_leaves_and_each_token_counts_once(tmp_path, names, variables):
    run = launch(tmp_path, names, **variables)
    assert run.output.count(script.ANSWER) >= len(names.split())
    assert [name for name, data in run.signals.items() if b"MARKER" in data] == []
    assert bool(run.signals["logs"]) == bool(variables)

    calls = [span for span in run.spans if span.name.startswith("chat")]
    turns = [span for span in run.spans if not span.parent_id]
    assert len(turns) == 2 * len(names.split())
    for spans in (calls, turns):
        assert sum(span.attributes["gen_ai.usage.input_tokens"] for span in spans) == 23 * len(calls)
    assert measured_input_tokens(run.signals["metrics"]) == 23 * len(calls)


def test_a_tool_name_that_the_model_made_up_is_in_no_metric(tmp_path):
    run = launch(
        tmp_path, "ADK Strands", script.asking_for("I think that the MARKER is a city, so look it up")
    )
    assert [name for name, data in run.signals.items() if b"MARKER" in data] == []


def test_adks_copy_of_the_content_is_redacted_too(tmp_path):
    (tmp_path / "spanloom.toml").write_text("[privacy.patterns]\nHIDDEN = 'MARKER'\n")
    variables = {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_AND_EVENT",
        "OTEL_PYTHON_SPANLOOM_CONFIG": "spanloom.toml",
    }
    run = launch(tmp_path, "ADK", **variables)
    assert [name for name, data in run.signals.items() if b"MARKER" in data] == []
    assert all(b"<HIDDEN>-question" in run.signals[name] for name in ("traces", "logs"))
