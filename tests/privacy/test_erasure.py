"""A purge erases all of one owner's content, and no one else's."""

import os
import stat
import subprocess
import sys
from contextlib import contextmanager

import pytest

import spanloom
from spanloom.cli import main
from spanloom.privacy.store import flush, keys
from tests.support import openai_replies
from tests.support.http import Script


@pytest.fixture
def store(telemetry, tmp_path):
    telemetry.instrument(content_store=str(tmp_path))
    return tmp_path


def texts(store):
    assert flush()
    stored = "".join(path.read_text() for path in store.glob("v1/*/traces/*/*.json"))
    return {word for word in ("ANN", "BOB", "LATER", "SCORE", "INNER", "POOR", "GOOD") if word in stored}


def purge(store, *words):
    assert flush()
    assert main(["content", "purge", "--store", str(store), *words]) == 0
    return texts(store)


@contextmanager
def turn(name, **options):
    identity = {
        "input": name.upper(),
        "user": name,
        "tenant": f"{name} ltd",
        "session": f"{name}@example.com",
    }
    with spanloom.turn("assistant", **identity | options) as handle:
        yield handle


OWNERS = [("--user", "ann"), ("--tenant", "ann ltd"), ("--session", "ann@example.com")]


@pytest.mark.parametrize("owner", OWNERS)
def test_one_of_two_owners_under_a_shared_parent(telemetry, store, owner):
    with telemetry.tracer.start_as_current_span("nightly batch"):
        for name in ("ann", "bob"):
            with turn(name):
                pass
    assert purge(store, *owner) == {"BOB"}
    assert purge(store, "--user", "bob") == set()
    assert not list(store.glob("v1/*/traces/*")) and not list(store.glob("v1/*/owners/*"))


@pytest.mark.parametrize("owner", [*OWNERS, None])
def test_scores_and_a_continuation_days_later_go_with_the_turn(store, owner):
    with turn("ann") as first, turn("alias", input="INNER", tenant="ann ltd", session=None):
        pass
    assert flush()
    (today,) = store.glob("v1/*")
    today.rename(today.with_name("2020-01-01"))
    for day in ("2020-01-02", "2020-01-03"):
        (store / "v1" / day).mkdir()
    with spanloom.turn("resumed", continue_from=first.ref, input="LATER"):
        pass
    spanloom.score(first.ref, "judge", 0, explanation="SCORE")
    with turn("bob"):
        pass
    assert len(texts(store)) == 5
    assert purge(store, *(owner or ("--trace", first.trace_id.upper()))) == {"BOB"}


@pytest.mark.parametrize("owner", [*OWNERS, None])
def test_a_score_that_names_only_a_reply_goes_with_its_turn(store, owner):
    def ask(response_id):
        client = openai_replies.client(Script(openai_replies.chat(id=response_id)))
        with spanloom.limit_capture():
            client.chat.completions.create(model="gpt-4o-mini", messages=[])

    with turn("ann") as first:
        ask("chatcmpl-1")
    with turn("bob"):
        ask("chatcmpl-2")
    spanloom.score(None, "judge", 0, explanation="POOR", response_id="chatcmpl-1")
    spanloom.score(None, "judge", 1, explanation="GOOD", response_id="chatcmpl-2")
    assert purge(store, *(owner or ("--trace", first.trace_id))) == {"BOB", "GOOD"}
    assert len(list(store.glob("v1/*/owners/response-*"))) == 1


def test_what_cannot_be_deleted_is_not_reported_as_erased(store, monkeypatch, capsys):
    with turn("ann"):
        pass
    assert flush()
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.unlink", lambda path: None)
        assert main(["content", "purge", "--store", str(store), "--user", "ann"]) == 1
    output = capsys.readouterr()
    assert output.out == "" and "1 file(s) could not be erased" in output.err
    assert purge(store, "--user", "ann") == set()


def test_processes_on_one_machine_agree_on_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    command = [sys.executable, "-c", "from spanloom.privacy.store import keys; print(keys.machine_key())"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert {process.communicate(timeout=60)[0].strip() for process in processes} == {keys.machine_key()}
    (saved,) = (tmp_path / "spanloom").iterdir()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_with_no_home_the_key_is_kept_in_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert keys.machine_key() == next(tmp_path.glob("*/hash_key")).read_text()
