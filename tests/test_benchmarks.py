"""The benchmark's harness, in this interpreter. Nothing here asserts on a measured time."""

import json
import sys
import threading
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks import checks, load, render
from benchmarks.case import HEADLINE, OFF
from benchmarks.cases import CASES
from benchmarks.clocks import Clocks
from benchmarks.environments import Environment
from benchmarks.interleave import Effort, measure
from benchmarks.results import CALLER, FIGURES, IN_ALL, Cell, Check, Estimate, Report, Row, Time, added_cpu
from benchmarks.workers import Worker, WorkerError
from benchmarks.workloads.text import Conversation, Prose
from tests.support.releases import needs

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmark forks and reads /proc"),
    needs("openai>=3", "langchain>=1", "mcp>=2"),
]

INTEGRATIONS = ["anthropic", "google", "rerank", "langchain", "llama-index", "agents", "mcp", "qdrant"]
LEAST = Effort(sittings=1, seconds=0, least_rounds=2)


@pytest.fixture(scope="module")
def workers():
    with closing(Worker(Environment("spanloom", Path(sys.executable)))) as worker:
        worker.ask("load", [CASES[name].module for name in (*INTEGRATIONS, "sql", "http")])
        yield {"spanloom": worker}


def cell_of(case, workers):
    [row] = measure(replace(case, variants=(OFF,)), workers, LEAST)
    return row.cells["spanloom"]


@pytest.mark.parametrize(
    ("name", "spans", "kinds"),
    [
        ("stream-async", 1, {"model": 1}),
        ("http", 0, {}),
        ("web-span", 0, {}),
        ("sql", 1, {"sql": 1}),
        ("tools", 1, {"tool": 1}),
        ("turn", 1, {"root": 1}),
    ],
)
def test_counts_the_spans_of_each_call(workers, name, spans, kinds):
    cell = cell_of(CASES[name], workers)
    assert (cell.spans, cell.details["kinds"], cell.shortfall) == (spans, kinds, None)
    assert cell.details["warning"] is None


@pytest.mark.parametrize("name", INTEGRATIONS)
def test_spanloom_records_all_that_a_workload_asks_for(workers, name):
    cell = cell_of(CASES[name], workers)
    assert (cell.shortfall, cell.details["warning"]) == (None, None)


def test_content_reaches_the_spans_of_its_own_row_only(workers):
    off, on = (row.cells["spanloom"] for row in measure(CASES["chat-long"], workers, LEAST))
    assert off.spans == on.spans == 1
    assert off.details["otlp_bytes"] < 5000 < 50_000 < on.details["otlp_bytes"]


def test_a_suite_that_records_less_is_marked(workers):
    cell = cell_of(replace(CASES["sql"], needs=("sql", "model")), workers)
    assert cell.shortfall == "no model span"


def test_a_broken_workload_is_an_error_and_the_next_still_runs(workers):
    with pytest.raises(WorkerError, match="no_such_option"):
        cell_of(replace(CASES["sql"], shape={"no_such_option": 1}), workers)
    assert cell_of(CASES["sql"], workers).spans == 1


@pytest.mark.parametrize(
    ("thread", "is_caller"),
    [("asyncio_0", True), ("OtelBatchSpanRecordProcessor", False), ("spanloom-finish", False)],
)
def test_only_the_telemetrys_own_threads_are_spared_the_caller(thread, is_caller):
    work, has_worked, may_end = 200_000_000, threading.Event(), threading.Event()

    def spin():
        while time.thread_time_ns() < work:
            pass
        has_worked.set()
        may_end.wait(60)

    clocks = Clocks()
    caller, in_all = clocks.caller().total, clocks.in_all().total
    spinner = threading.Thread(target=spin, name=thread)
    spinner.start()
    has_worked.wait(60)
    counted = [clocks.caller().total - caller >= work / 2, clocks.in_all().total - in_all >= work / 2]
    may_end.set()
    spinner.join()
    assert counted == [is_caller, True]


def test_under_load_every_contender_gets_the_same_requests_and_each_is_traced(workers):
    contenders = {
        name: load.Contender(workers["spanloom"], v) for name, v in [("plain", None), ("ours", OFF)]
    }
    try:
        levels = load.measure(contenders, seconds=0.3, rounds=1)
    finally:
        workers["spanloom"].ask("dismiss")

    moderate, _, saturated = levels.values()
    [plain], [ours], [flooded] = moderate["plain"], moderate["ours"], saturated["ours"]
    assert (plain.spans, ours.spans, len(ours.latencies)) == (0, len(plain.latencies), len(plain.latencies))
    assert flooded.spans == len(flooded.latencies)
    assert load.markdown(levels).count("| 1.00 ") == 3


def test_a_conversation_gains_text_that_was_never_sent():
    conversation, seen = Conversation(Prose(), messages=60), set()
    new_counts = []
    for _ in range(50):
        texts = {message["content"] for message in conversation.turn()[0]}
        new_counts.append(len(texts - seen))
        seen |= texts
    assert new_counts == [59] + [2] * 49


def test_an_outlier_is_trimmed_but_a_rare_collection_is_not():
    twin = Time(1000, 0)
    traced = [Time(1050, 0)] * 8 + [Time(9000, 0), Time(1050, 200)]
    assert added_cpu([[(block, twin) for block in traced]]) == (70, 0)


def test_sittings_that_disagree_widen_the_noise():
    sittings = [[(Time(1000 + added, 0), Time(1000, 0))] * 5 for added in (40, 60)]
    assert added_cpu(sittings) == pytest.approx((50, 20))


def both(caller, in_all):
    return {CALLER: Estimate(caller, 2), IN_ALL: Estimate(in_all, 2)}


def row_of(case="chat", ours=100, shortfall=None):
    cells = {
        "spanloom": Cell(both(ours / 2, ours), 1, shortfall),
        "official": Cell(both(40, 50), 1, "no model span"),
        "openinference": Cell(both(250, 400), 2),
        "openllmetry": Cell(shortfall="no instrumentor"),
    }
    return Row(
        case,
        "Chat <short>",
        HEADLINE,
        "off",
        cells,
        targets=CASES["chat"].targets,
        untraced=700,
        control=Estimate(1, 3),
    )


def test_the_ratio_counts_only_suites_that_recorded_the_operation():
    assert [row_of().ratio(figure).value for figure in FIGURES] == [0.2, 0.25]
    assert row_of(shortfall="no retrieval span").ratio(IN_ALL) is None
    verdicts = [row_of(ours=ours).ratio(IN_ALL).against(0.5) for ours in (100, 199, 300)]
    assert verdicts == ["met", "undecided", "missed"]


def test_the_cost_of_a_chunk_is_compared_across_stream_lengths():
    [check] = checks.derived([row_of("stream-100", 100), row_of("stream-10000", 20_000)])
    assert check.found.value == 2


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_saved_results_render_as_tables_and_a_chart(tmp_path, capsys):
    context = dict.fromkeys(["date", "command", "processor", "cores", "system", "python"], "x")
    report = Report(context, [row_of()], [Check("Memory", Estimate(12, 1), 10, "MB")])
    (tmp_path / "run.json").write_text(json.dumps(asdict(report)))
    render.main(
        [str(tmp_path / "run.json"), "--svg", str(tmp_path / "run.svg"), "--tables", str(tmp_path / "run.md")]
    )

    assert "| Chat <short> | 50 | 0.20 | 100 | 0.25 | |" in lines_of(capsys.readouterr().out)
    lines = lines_of((tmp_path / "run.md").read_text(encoding="utf-8"))
    figures = "50 ±2 / 100 ±2 (1) | 40 ±2 / 50 ±2 (1) † | 250 ±2 / 400 ±2 (2) | -"
    figures += " | 0.20 ±0.01, met | 0.25 ±0.01, met | 1 ±3"
    assert f"| Chat <short> | off | 700 | {figures} |" in lines
    assert "| Memory | 12.00 ±1.00 MB | ≤ 10 MB | missed |" in lines
    labels = {text.text for text in ElementTree.parse(tmp_path / "run.svg").iterfind("{*}text")}
    assert {"Chat <short>", "0.20", "0.25", "Target 0.5", "Target 1.0"} <= labels


def test_an_unknown_case_is_refused_before_anything_is_built(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command.main(["--only", "chta", "--environments", str(tmp_path)])
    assert "no case or group is called 'chta'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
