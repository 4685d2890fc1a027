import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom


def judged_turn():
    with spanloom.turn() as turn:
        return turn.ref


def test_genai_event_is_tied_to_the_judged_span(telemetry):
    telemetry.instrument(capture_content=True)
    spanloom.score(
        judged_turn(), "grounded", 0.8, label="yes", explanation="Cites.", source="judge", version="2"
    )
    judged, (event,) = telemetry.one("invoke_agent"), telemetry.logs
    assert (event.event_name, event.span_id) == ("gen_ai.evaluation.result", judged.context.span_id)
    assert dict(event.attributes) == telemetry.attributes("evaluate grounded")
    assert dict(event.attributes) == {
        "gen_ai.operation.name": "evaluate",
        "gen_ai.evaluation.name": "grounded",
        "gen_ai.evaluation.score.value": 0.8,
        "gen_ai.evaluation.score.label": "yes",
        "gen_ai.evaluation.explanation": "Cites.",
        "app.evaluation.source": "judge",
        "app.evaluation.version": "2",
    }


def test_openinference_span_links_and_is_no_child(telemetry):
    telemetry.instrument(convention="openinference")
    with spanloom.turn(session="s") as turn:
        spanloom.score(turn.ref, "thumbs", False, source="user", explanation="private-text")
    span = telemetry.one("evaluate")
    assert (span.parent, telemetry.logs) == (None, [])
    assert [link.context.span_id for link in span.links] == [telemetry.one("invoke_agent").context.span_id]
    assert dict(span.attributes) == {
        "openinference.span.kind": "EVALUATOR",
        "session.id": "s",
        "evaluations.0.evaluation.name": "thumbs",
        "evaluations.0.evaluation.score": 0.0,
        "evaluations.0.evaluation.annotator_kind": "HUMAN",
        "app.evaluation.source": "user",
        "app.keep_reasons": ("negative_feedback",),
    }


def test_joins_by_response_id_even_when_unsampled(telemetry):
    telemetry.use_provider(sampler=ALWAYS_OFF)
    telemetry.instrument()
    spanloom.score(None, "length", 1, response_id="chatcmpl-1", explanation="private-text")
    (event,) = telemetry.logs
    assert (event.attributes["gen_ai.response.id"], event.span_id) == ("chatcmpl-1", 0)
    assert b"private-text" not in telemetry.otlp_bytes()


def test_a_judges_zero_is_not_negative_unless_said(telemetry):
    telemetry.instrument()
    spanloom.score(None, "toxicity", 0, source="judge")
    spanloom.score(None, "grounded", 0.1, source="judge", negative=True)
    assert [span.attributes.get("app.keep_reasons") for span in telemetry.spans] == [
        None,
        ("negative_feedback",),
    ]


def test_unknown_source():
    with pytest.raises(ValueError, match="judge, heuristic, user"):
        spanloom.score(None, "x", source="robot")


@pytest.mark.parametrize(("tenant", "leaves"), [(None, False), ("acme", False), ("globex", True)])
def test_a_score_with_no_tenant_is_under_every_tenants_rules(telemetry, tenant, leaves):
    telemetry.instrument(capture_content=True, privacy={"tenants": {"acme": {"user_content": "drop"}}})
    spanloom.score(judged_turn(), "judge", 0, explanation="It said MARK", tenant=tenant)
    assert (b"MARK" in telemetry.otlp_bytes()) == leaves
