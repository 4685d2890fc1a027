import json
import os
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.cli import main
from spanloom.privacy.store import StoreError, entries, files, flush, read_content, writing
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Agent, Rerank, Retrieval
from tests.privacy.helpers import Turn, chat, gate
from tests.support import openai_replies as replies
from tests.support.http import Script
from tests.support.secrets import REDACTED, SECRETS

CHUNK = "Revenue in the north grew by a tenth in the last quarter, ahead of the plan."


@pytest.fixture(params=["directory", "memory", "other"])
def store(request, tmp_path, monkeypatch):
    """A directory, an object store, and a file system that needs folders and renames."""
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_HASH_KEY", "key")
    return {
        "directory": str(tmp_path / "store"),
        "memory": f"memory://{tmp_path.name}",
        "other": f"local://{tmp_path}/store",
    }[request.param]


def stored(store, text, trace_id=1, user=None, tenant=None):
    used = gate(store=store)
    turn = Turn(used, trace_id, user_id_hash=user and used.pseudonym(user), tenant=tenant)
    reference = turn.admit(chat(text)).content_refs["input_messages"]
    assert flush()
    return reference


def text_at(reference, store):
    return messages.text_of(read_content(reference, store)[0])


def everything(store):
    """Every name and byte in the store."""
    import fsspec

    system, root = fsspec.url_to_fs(str(store))
    names = system.find(root, withdirs=not str(store).startswith("memory"))
    return " ".join(name + (system.cat(name).decode() if system.isfile(name) else "") for name in names)


def purge(store, *words):
    return main(["content", "purge", "--store", str(store), *words])


@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_spans_and_events_carry_only_references(telemetry, store, convention):
    telemetry.instrument(content_store=store, convention=convention, capture_content="SPAN_AND_EVENT")
    question = [{"role": "user", "content": f"MARKER {SECRETS}"}]
    replies.client(Script(replies.chat())).chat.completions.create(model=replies.MODEL, messages=question)
    assert b"MARKER" not in telemetry.otlp_bytes()
    assert flush()
    (reference,) = {v for k, v in telemetry.attributes().items() if k.endswith("_ref") and "input" in k}
    assert text_at(reference, store) == f"MARKER {REDACTED}"


def test_a_chunk_is_stored_once_for_a_trace(store):
    turn = Turn(gate(store=store))
    documents = [messages.document("d1", 0.5, content=CHUNK)]
    found = turn.admit(Retrieval(documents=documents))
    ranked = turn.admit(Rerank(input_documents=documents, documents=documents))
    asked = turn.admit(chat(f"Context: {CHUNK}\n{CHUNK} Why?"))
    assert flush()
    assert found.documents == [{"id": "d1", "score": 0.5}]
    assert everything(store).count(CHUNK) == 1
    assert read_content(ranked.content_refs["documents"], store) == documents
    assert text_at(asked.content_refs["input_messages"], store) == f"Context: {CHUNK}\n{CHUNK} Why?"


TEXTS = st.lists(st.sampled_from([CHUNK, CHUNK[:70], "é" * 70, " and "]), max_size=3).map("".join)
VALUES = st.recursive(
    TEXTS | st.none() | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "0", ""]), inner),
    max_leaves=6,
)


@given(st.lists(st.dictionaries(st.sampled_from(["documents", "input"]), VALUES), max_size=4))
def test_entries_come_back_as_they_went_in(spans):
    texts = entries.TraceTexts()
    written = {str(name): texts.encode(str(name), "", fields) for name, fields in enumerate(spans)}
    loaded = {name: entries.decode(data) for name, data in written.items()}
    assert [entries.fields_of(entry, loaded.__getitem__) for entry in loaded.values()] == spans


def test_a_store_of_format_1_stays_readable(tmp_path):
    """This is the example in the format's specification. It must never be changed."""
    folder = tmp_path / "v1/2027-01-02/traces" / ("a" * 32)
    folder.mkdir(parents=True)
    (folder / f"{'1' * 24}.json").write_text(
        '{"format":1,"created":"2027-01-02T09:00:00Z","fields":{"documents":[{"id":"d1","content":null}]},'
        f'"texts":["Up a tenth."],"joins":[{{"at":["documents",0,"content"],"pieces":[["{"1" * 24}",0]]}}]}}'
    )
    (folder / f"{'2' * 24}.json").write_text(
        '{"format":1,"created":"2027-01-02T09:00:01Z","fields":{"input":null},"added_later":true,'
        f'"joins":[{{"at":["input"],"pieces":["Context: ",["{"1" * 24}",0]]}}]}}'
    )
    assert read_content(f"{folder}/{'2' * 24}.json#input", tmp_path) == "Context: Up a tenth."


def test_files_are_owner_only(tmp_path):
    read_content(stored(tmp_path / "a/b", "text", user="dana"), tmp_path / "a/b")
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_get_prints_safe_json_and_logs_the_access(tmp_path, capsys):
    text = "é \x1b[2J \x9b \u202e"
    reference = stored(tmp_path, text)
    assert main(["content", "get", reference, "--store", str(tmp_path), "--reason", "incident"]) == 0
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable() and messages.text_of(json.loads(output)[0]) == text
    (log,) = [json.loads(path.read_text()) for path in tmp_path.glob("access/*/*")]
    assert (log["action"], log["field"], log["reason"]) == ("read", "input_messages", "incident")
    assert log["entry"] in reference and log["by"]


def test_an_access_that_cannot_be_logged_is_refused(tmp_path):
    reference = stored(tmp_path, "text")
    (tmp_path / "access").write_text("")
    with pytest.raises(StoreError, match="cannot log"):
        read_content(reference, tmp_path)


def test_no_reference_or_id_leads_out_of_the_store(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    stored(inside, "text", user="../../x", tenant="../../../y")
    assert os.listdir(tmp_path) == ["inside"]
    elsewhere = stored(outside, "other", trace_id=2)
    for reference in (
        elsewhere,
        "../outside",
        elsewhere.replace("/traces/", "/../../../outside/"),
        "x" * 10**6,
    ):
        with pytest.raises(StoreError):
            read_content(reference, inside)
    (folder,) = outside.glob("v1/*/traces/*")
    (inside / folder.relative_to(outside)).symlink_to(folder)
    with pytest.raises(StoreError, match="symbolic link"):
        read_content(elsewhere, inside)
    assert purge(inside, "--older-than", "0s") == 2
    assert text_at(elsewhere, outside) == "other"


def test_a_reference_has_no_credentials():
    assert files.public_url("sftp://me:p@ss@host/dir/?token=a") == "sftp://host/dir"


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ('{"format":1,"fie', "damaged"),
        ('{"format":2}', "format 2"),
        (
            '{"format":1,"created":"","fields":{},"joins":[{"at":["input_messages"],"pieces":[["../x",0]]}]}',
            "damaged",
        ),
    ],
)
def test_a_bad_entry_is_named_as_such(tmp_path, data, problem):
    reference = stored(tmp_path, "text")
    next(tmp_path.glob("v1/*/traces/*/*.json")).write_text(data)
    with pytest.raises(StoreError, match=problem):
        read_content(reference, tmp_path)


@pytest.mark.parametrize(
    "words", [("--user", "dana"), ("--tenant", " ACME"), ("--user", "dana", "--tenant", "acme")]
)
def test_a_purged_owner_leaves_no_byte(store, words, capsys):
    kept = stored(store, CHUNK, 1, "lee", "other")
    before = everything(store)
    gone = stored(store, f"MARKER {CHUNK}", 2, "dana", "acme")
    with_both = everything(store)
    assert purge(store, *words, "--dry-run") == 0
    assert everything(store) == with_both
    assert purge(store, *words) == 0
    assert (
        capsys.readouterr().out
        == "Would erase 1 trace(s), with 1 span(s).\nErased 1 trace(s), with 1 span(s).\n"
    )
    assert everything(f"{store}/v1") in before
    assert text_at(kept, store) == CHUNK
    with pytest.raises(StoreError, match="erased"):
        read_content(gone, store)


def test_content_stored_before_the_user_was_known_or_after_a_purge_is_purged(store):
    turn = Turn(gate(store=store))
    turn.admit(chat(f"MARKER {CHUNK}"))
    turn.scope.shared.user_id_hash = turn.gate.pseudonym("dana")
    turn.admit(Agent(name="assistant"))
    for _ in range(2):
        assert flush() and purge(store, "--user-hash", turn.scope.shared.user_id_hash) == 0
        assert "MARKER" not in everything(store)
        again = turn.admit(chat(f"MARKER {CHUNK}"))
        assert flush() and "MARKER" in text_at(again.content_refs["input_messages"], store)


def test_purge_by_age(tmp_path):
    stored(tmp_path, "OLD", 1, "dana")
    (today,) = tmp_path.glob("v1/*")
    today.rename(today.with_name("2020-01-01"))
    kept = stored(tmp_path, "new", 2, "dana")
    assert purge(tmp_path, "--older-than", "30D") == purge(tmp_path, "--older-than", "1h") == 0
    assert "OLD" not in everything(tmp_path) and "2020" not in os.listdir(tmp_path / "v1")[0]
    assert text_at(kept, tmp_path) == "new"
    assert purge(tmp_path, "--older-than", "0s") == 0
    assert not list(tmp_path.glob("v1/*/traces/*"))


def test_purge_refuses_what_it_cannot_do(tmp_path, monkeypatch, capsys):
    reference = stored(tmp_path, "text", user="dana")
    assert purge(tmp_path) == purge(tmp_path / "no", "--tenant", "a") == 2
    for words in (("--tenant", "", "--older-than", "0s"), ("--older-than", "30"), ("--trace", "4bf9")):
        with pytest.raises(SystemExit):
            purge(tmp_path, *words)
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_HASH_KEY", "wrong")
    assert purge(tmp_path, "--user", "dana") == 1
    assert "another hash key" in capsys.readouterr().err
    assert text_at(reference, tmp_path) == "text"


def test_a_full_queue_costs_content_and_does_not_block(tmp_path, monkeypatch, contained_errors):
    monkeypatch.setattr(writing, "MAX_QUEUED_BYTES", 10_000)
    turn, release = Turn(gate(store=tmp_path)), threading.Event()
    turn.gate.store.put({"input": "slow"}, 9, scrub=lambda fields: release.wait(30) and fields)
    first, second = turn.admit(chat("one")), turn.admit(chat("two"))
    assert not flush(0.01)
    release.set()
    assert flush() and text_at(first.content_refs["input_messages"], tmp_path) == "one"
    assert second.present() == {"redactions": {"not_stored": 1}}
    assert turn.gate.store.lost == len(contained_errors) == 1
    contained_errors.clear()


def test_a_full_disk_costs_content_and_the_writer_recovers(tmp_path, monkeypatch, contained_errors, caplog):
    def fail(*_):
        raise OSError(28, "full")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        stored(tmp_path, CHUNK)
    assert "No space left" in caplog.text and not list(tmp_path.rglob("*.tmp"))
    assert [type(error) for error in contained_errors] == [writing.ContentLost]
    contained_errors.clear()
    assert text_at(stored(tmp_path, CHUNK), tmp_path) == CHUNK


def test_gates_share_one_writer(tmp_path):
    assert gate(store=tmp_path).store is gate(store=tmp_path.as_uri()).store


def program(store, body):
    start = """import os, sys
from tests.privacy.helpers import Turn, chat, gate
turn = Turn(gate(store=sys.argv[1]), tenant="t")
"""
    return subprocess.Popen([sys.executable, "-c", start + body, str(store)], cwd=Path(__file__).parents[2])


def all_texts(store):
    return [text_at(f"{path}#input_messages", store) for path in store.glob("v1/*/traces/*/*.json")]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_processes_share_a_store_and_flush_at_exit(tmp_path):
    body = """
import atexit, multiprocessing
def work(name):
    for number in range(20):
        turn.admit(chat(f"{name} {number}"))
work("parent")
child = multiprocessing.get_context("fork").Process(target=work, args=["worker"])
child.start()
child.join()
if os.fork() == 0:
    work("forked")
else:
    os.wait()
    atexit.register(work, "late")
"""
    assert program(tmp_path, body).wait(60) == 0
    names = ("parent", "worker", "forked", "late")
    assert sorted(all_texts(tmp_path)) == sorted(f"{name} {number}" for name in names for number in range(20))


def test_a_killed_writer_leaves_the_store_readable_and_erasable(tmp_path):
    writer = program(tmp_path, "for n in range(10**9): turn.admit(chat(f'MARKER {n} ' * 9000))")
    try:
        while len(list(tmp_path.glob("v1/*/traces/*/*.json"))) < 5 and writer.poll() is None:
            time.sleep(0.01)
    finally:
        writer.kill()
        writer.wait()
    texts = all_texts(tmp_path)
    assert len(texts) >= 5 and all(text.count("MARKER") == 9000 for text in texts)
    assert purge(tmp_path, "--tenant", "t") == 0
    assert "MARKER" not in everything(tmp_path)
