import json
import tracemalloc
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom.kinds.error_results import is_error_result


@dataclass
class Outcome:
    error: str | None = None
    rows: int = 0


ERRORS = [
    "Error: upstream 503", "error: not found", "ERROR", " \nError - no such order", "[ERROR] disk full",
    "**Error:** bad key", "\u274c Error: quota", "Error 503: unavailable", "Error (429): slow down",
    "Error: 503", "Error code: 401 - {'message': 'no'}", "Error executing tool search: boom",
    "Error fetching weather", "An unexpected error occurred.", "Sorry, something went wrong",
    "API error: quota", "Search failed: timeout", "Request failed with status 500", "Request timed out",
    "Failed to connect to db", "Unable to fetch the page", "ValueError: bad",
    "requests.exceptions.ConnectionError: refused", "ToolException('no')", "HTTP 502",
    "Traceback (most recent call last):\n  File", "503 Service Unavailable",
    "404 Client Error: Not Found for url", "<error>no</error>", "Rate limit exceeded.", b"Error: bad",
    "{'error': 'timeout'}", '{"error": "timeout"}', json.dumps({"error": "timeout", "log": "x" * 5000}),
    {"error": "not found", "city": "Oslo"}, {"Error": {"Code": "Throttling"}}, {"error": True},
    {"error": 503}, {"error_message": "bad"}, {"isError": True}, {"success": False},
    {"ok": False, "channel": "x"}, {"status": "error", "query": "x"}, {"status": "failed", "reason": "x"},
    {"statusCode": 500, "body": ""}, {"errors": [{"message": "no"}], "data": None}, {"result": "Error: bad"},
    [{"type": "text", "text": "Error: bad"}], [{"error": "bad"}], Outcome("bad"), TimeoutError(),
]  # fmt: skip
ORDINARY = [
    "", "Sunny", "No errors found.", "Errors: 0", "Error: none", "Error: 0.03", "Failed: 3, passed: 90",
    "Error rate: 0.2%", "Error handling in Python uses try.", "Error 404 means that a page is missing.",
    "Error budgets: a guide", "Error-correcting codes", "Failed payments: 3",
    "Exceptions to the policy apply.", "ValueError is raised when", "404 orders shipped", "500 Main Street",
    "Could not find any matching orders.", "The log says Error: upstream 503", "Terror: a novel",
    "Failure modes of bridges", "HTTP 200", None, 503, False, [], {}, '{"error": null, "rows": 2}',
    {"error": ""}, {"error": False}, {"error": 0}, {"error": 0.03}, {"error": "none"}, {"errors": []},
    {"errors": ["unused import"], "file": "a.py"}, {"error_count": 2}, {"order": 7, "status": "failed"},
    {"id": 7, "status": "error", "job": "build"}, {"status": 200}, {"url": "/a", "status_code": 404},
    {"success": True, "error": "retried once"}, {"code": 404, "city": "Atlanta"},
    ["Error: disk full", "Started"], {"data": [1], "errors": [{"message": "deprecated"}]}, Outcome(rows=2),
    json.dumps({"error": "none", "log": "x" * 5000}),
]  # fmt: skip


def flagged(telemetry, result):
    telemetry.clear()
    assert spanloom.tool("lookup")(lambda: result)() is result
    return telemetry.attributes().get("app.tool.error_text", False)


@pytest.mark.parametrize(
    ("results", "expected"), [(ERRORS, True), (ORDINARY, False)], ids=["errors", "ordinary"]
)
def test_with_content_off(telemetry, results, expected):
    telemetry.instrument()
    assert [result for result in results if flagged(telemetry, result) is not expected] == []


def test_a_large_result_is_not_copied(telemetry):
    telemetry.instrument()
    text = " " * 5_000_000
    results = [
        "Error: x" + text,
        text + "x",
        {"error": "x" + text},
        ["{" + text],
        text.encode(),
        [0] * 1_000_000,
    ]
    flagged(telemetry, "warm")
    tracemalloc.start()
    found = [flagged(telemetry, result) for result in results]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, peak < 1_000_000) == ([True, False, True, False, False, False], True)


NAMES = st.sampled_from(["error", "status", "code", "data", "message", "errors", "ok"]) | st.integers()
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner)))
def test_any_data_gets_an_answer(result):
    assert is_error_result(result) in (True, False)


def test_json_in_a_subclass_of_str_is_read():
    class Text(str):
        pass

    assert is_error_result(Text('{"error": "upstream 503"}'))
    assert not is_error_result(Text('{"sky": "clear"}'))
