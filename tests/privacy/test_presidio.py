import os
import threading
from importlib.util import find_spec

import pytest

from spanloom.privacy.redact import presidio
from spanloom.privacy.store import flush, read_content
from spanloom_conventions.model import messages
from spanloom_conventions.model.records import Retrieval, Tool
from tests.privacy.helpers import Turn, chat, gate
from tests.support.secrets import EMAIL

INSTALLED = all(map(find_spec, ("presidio_analyzer", "en_core_web_sm")))
needs_presidio = pytest.mark.skipif(
    not (INSTALLED or os.environ.get("SPANLOOM_REQUIRE_PRESIDIO")),
    reason="needs the presidio extra and spaCy's en_core_web_sm; the nox session `presidio` has them",
)
TEXT = f"After her résumé, Margaret Thompson moved to Chicago, so write to {EMAIL} about the 12% rise."
CLEAN = "After her résumé, <PERSON> moved to <LOCATION>, so write to <EMAIL> about the 12% rise."


def stored(record, field, store, **policy):
    reference = Turn(gate(store=store, **policy)).admit(record).content_refs[field]
    assert flush(120)
    return read_content(reference, store)


@needs_presidio
def test_names_and_places_are_removed_off_the_calling_thread(tmp_path, monkeypatch, caplog):
    threads, engine = set(), presidio._engine
    monkeypatch.setattr(presidio, "_engine", lambda each: threads.add(threading.get_ident()) or engine(each))
    assert stored(chat(TEXT), "input_messages", tmp_path, presidio=True) == chat(CLEAN).input_messages
    assert threads and threading.get_ident() not in threads
    assert not caplog.records


@needs_presidio
def test_documents_results_and_long_texts(tmp_path):
    found = Retrieval(documents=[messages.document("Chicago", content=TEXT)])
    assert stored(found, "documents", tmp_path, presidio=True) == [{"id": "Chicago", "content": CLEAN}]
    tool = Tool(name="t", output={"Margaret Thompson": 1, "role": TEXT})
    assert stored(tool, "output", tmp_path, presidio=True) == {"<PERSON> 0": 1, "role": CLEAN}
    # The name lies across the end of the first window.
    long = "It was so. " * 1817 + "Ask Margaret Thompson about it."
    assert stored(Tool(name="t", output=long), "output", tmp_path, presidio=True).endswith(
        "<PERSON> about it."
    )


@needs_presidio
def test_entities_can_be_chosen(tmp_path):
    text = stored(Tool(name="t", output=TEXT), "output", tmp_path, presidio={"entities": ["LOCATION"]})
    assert text == CLEAN.replace("<PERSON>", "Margaret Thompson")


@pytest.mark.parametrize("settings", [{"model": "no_such_model"}, {"entities": ["NO_SUCH_ENTITY"]}])
def test_nothing_is_stored_if_presidio_cannot_run(tmp_path, settings, caplog, contained_errors):
    Turn(gate(store=tmp_path, presidio=settings)).admit(chat(TEXT))
    assert flush(120) and not list(tmp_path.rglob("*.json"))
    assert ("no_such" if INSTALLED else "is not installed") in caplog.text.lower()
    assert len(contained_errors) == 1
    contained_errors.clear()


def test_without_a_store_no_content_is_captured(caplog):
    assert Turn(gate(presidio=True)).admit(chat(TEXT)).input_messages is None
    assert "needs content_store" in caplog.text
