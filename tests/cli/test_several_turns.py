"""A websocket or a batch job puts many turns under one span. Each is a row of its own."""

import json

import pytest

from spanloom_conventions.model.messages import said
from spanloom_conventions.model.records import Agent, Evaluation, Inference, Tool


def connection(file, users=("u", "u", "u"), **attributes):
    file.add(1, "/chat", ms=(0, 9000), attributes={"http.route": "/chat", **attributes}, error="closed")
    for index, user in enumerate(users):
        first, start = 10 * (index + 1), 1000 * index
        asked = {"input_messages": [said("user", f"question {index}")], "user_id_hash": user}
        file.add(first, Agent(name="router", **asked), 1, (start, start + 10))
        file.add(first + 1, Agent(name="helper", **asked), 1, (start + 10, start + 100))
        file.add(first + 2, Inference(input_tokens=first), first + 1, (start + 20, start + 30))
        file.add(first + 3, Tool(name="look", input={"a": 1}), 1, (start + 100, start + 200))


def exported(file, *filters):
    return [json.loads(line) for line in file.run("export", *filters).splitlines()]


def test_each_turn_has_its_own_figures_filters_and_scores(any_file):
    connection(any_file, **{"http.method": "GET", "http.scheme": "wss"})
    any_file.trace = "b"
    any_file.add(1, Evaluation(name="thumbs", score=0), link=("a", 21))
    assert [
        (case["question"], case["input_tokens"], case["seconds"], len(case["scores"]), case["flags"])
        for case in exported(any_file)
    ] == [("question 0", 10, 0.2, 0, []), ("question 1", 20, 0.2, 1, []), ("question 2", 30, 0.2, 0, [])]
    assert [case["question"] for case in exported(any_file, "--grep", "question 1")] == ["question 1"]
    assert len(exported(any_file, "--trace", "aa")) == 3
    assert (any_file.listed("--where", "http.route=/chat"), any_file.listed("--error")) == ("aaa", "a")
    tree = any_file.show("--grep", "question 2")
    assert tree.count("invoke_agent helper") == 1 and "missing" not in tree
    assert "--content adds what was said" in tree
    assert any_file.show("--trace", "aa").count("invoke_agent helper") == 3
    assert "all turns      3" in any_file.run("stats")


@pytest.mark.parametrize(("users", "rows"), [("uuu", "a"), ("uvw", "aaa")])
def test_an_http_request_is_one_turn_unless_it_serves_several_users(file, users, rows):
    connection(file, users, **{"http.request.method": "POST"})
    assert file.listed() == rows
