import json

import pytest

from spanloom.cli import main
from spanloom_conventions.model.records import Agent, Evaluation, Inference, Tool


def add_turn(file, number, cost=0.01, model="mini", tool_ms=10, outcome="success", **fields):
    """It starts `number` minutes after 08:00."""
    file.trace, start = f"{number + 16:02x}", number * 60_000
    usage = {"input_tokens": 100, "output_tokens": 10, "cost_usd": cost}
    for parallel in (2, 3):
        file.add(parallel, Tool(name="search", arguments_hash=str(parallel)), 1, (start, start + tool_ms))
    end = start + tool_ms + 100
    file.add(4, Inference(request_model=model, **usage), 1, (start + tool_ms, end))
    error = "failed" if outcome == "error" else None
    file.add(1, Agent(name="shop", outcome=outcome, **usage, **fields), ms=(start, end), error=error)


def report(file, *arguments):
    return json.loads(file.run("stats", "--json", *arguments))


def test_the_figures_of_each_group(any_file):
    for number in range(20):
        add_turn(
            any_file, number, tool_ms=100 * number, tenant="acme", outcome="success" if number else "error"
        )
    add_turn(any_file, 31, cost=1.0, tenant="globex")
    add_turn(any_file, 30, cost=None)
    for any_file.trace, value in (("e", 1.0), ("f", 0.0)):
        any_file.add(1, Evaluation(name="thumbs", score=value, label="seen"), link=("1", 1))
    found = report(any_file, "--by", "Tenant")
    assert [group["name"] for group in found["groups"]] == ["globex", "acme", None]
    acme = found["groups"][1]
    assert acme.pop("over_time")["turns"] == [2] * 10 + [0] * 6
    assert acme == {
        "name": "acme",
        "turns": 20,
        "errors": 1,
        "flagged": 0,
        "scores": {"thumbs": {"count": 2, "mean": 0.5, "labels": {"seen": 2}}},
        "p50": 1.0,
        "p95": 1.9,
        "input_tokens": 2000,
        "output_tokens": 200,
        "cost_usd": 0.2,
        "cost_partial": False,
        "cost_per_success": pytest.approx(0.2 / 19),
        "dearest_trace": "10" * 16,
        "slowest_trace": "23" * 16,
    }
    assert [found["total"][key] for key in ("turns", "cost_usd", "cost_partial")] == [22, 1.2, True]
    assert "≥$1.20" in any_file.run("stats")


def test_a_model_or_tool_gets_only_its_own_part_of_a_turn(any_file):
    any_file.add(2, Tool(name="search"), 1, (0, 40))
    any_file.add(3, Tool(name="search"), 1, (20, 50))
    any_file.add(4, Inference(request_model="mini", cost_usd=0.1), 3, (20, 30))
    any_file.add(5, Inference(request_model="big", cost_usd=0.5), 1, (50, 100), error="late")
    any_file.add(6, Inference(request_model="big", cost_usd=0.5), 5, (50, 100))
    any_file.add(1, Agent(cost_usd=0.6, keep_reasons=["error", "slow"]))

    def groups(by):
        return [
            [each[key] for key in ("name", "cost_usd", "p95", "errors")]
            for each in report(any_file, "--by", by)["groups"]
        ]

    assert groups("model") == [["big", 0.5, 0.05, 1], ["mini", 0.1, 0.01, 0]]
    assert groups("tool") == [["search", 0.1, 0.05, 0]]
    assert groups("service.name") == [["shop", 0.6, 0.1, 1]]
    assert [group[0] for group in groups("app.keep_reasons")] == ["error", "slow"]


@pytest.fixture
def release(file):
    """Version 2, from 08:10, has a dearer model that is as quick, and a slower tool."""
    for number in range(10):
        add_turn(file, number, agent_version="1", tenant="ab"[number % 2])
    for number in range(10, 16):
        add_turn(file, number, 0.03, "big", 900, agent_version="2", tenant="ab"[number % 2])
    return file


@pytest.mark.parametrize("sides", [("1", "2"), ("..8:10", "8:10.."), ("model=mini", "app.agent_version=2")])
def test_a_comparison_names_what_moved_and_nothing_else(release, sides):
    found = report(release, "--compare", *sides)
    assert (found["before"]["turns"], found["after"]["turns"]) == (10, 6)
    assert [list(move.values()) for move in found["moved"]] == [
        ["cost", "model", "big", 0, pytest.approx(0.03)],
        ["seconds", "tool", "search", pytest.approx(0.01), pytest.approx(0.9)],
    ]
    assert found["after"]["only_here"] == {"version": ["2"], "model": ["big"]}
    assert "time/turn  tool search · 10 ms → 900 ms" in release.run("stats", "--compare", *sides)


def test_two_files_are_compared_and_one_tenant_can_stand_out(file, tmp_path, capsys):
    paths = []
    for name, cost in (("old.jsonl", 0.01), ("new.jsonl", 0.09)):
        for number in range(6):
            add_turn(file, number, cost if number % 3 == 0 else 0.01, tenant="abc"[number % 3])
        paths.append(str(file.path.rename(tmp_path / name)))
    assert main(["stats", "--json", "--compare", *paths]) == 0
    assert {move["name"] for move in json.loads(capsys.readouterr().out)["moved"]} == {"mini", "a"}


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--by", "tennant"], 2, "no span has the attribute tennant"),
        (["--compare", "1", "3"], 2, "no turn is in 3; version is 1, 2"),
        (["--compare", "1", "gone.jsonl"], 2, "No such file"),
        (["--compare", "1", "noon..1pm"], 2, "'noon' is not a time"),
        (["--compare", "1", "2020-01-01..2020-01-02"], 2, "the turns run from 2027-01-15 08:00:00 UTC"),
        (["--tenant", "c", "--json"], 1, "No match among 16 traces"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(release, arguments, status, complaint):
    assert release.run("stats", *arguments, status=status) == ""
    assert complaint in release.complaints


def test_names_are_never_obeyed_and_odd_figures_break_nothing(file):
    hostile = "\x1b[2J[red]\n● forged"
    add_turn(file, 0, float("inf"), hostile, tenant=hostile, agent_version="1")
    add_turn(file, 1, float("nan"), agent_version="2")
    add_turn(file, 2, -1.0, agent_version="2")
    for arguments in (["--by", "tenant"], ["--compare", "1", "2"]):
        out = file.run("stats", *arguments)
        assert "\\x1b[2J[red]\\n● forged" in out and out.replace("\n", "").isprintable()
        json.loads(file.run("stats", "--json", *arguments), parse_constant=pytest.fail)
