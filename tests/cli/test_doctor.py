import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from spanloom.cli import main
from spanloom.instrumentors import SQLAlchemyInstrumentor, integrations
from spanloom.integration import Library
from tests.support.releases import needs

DISABLED = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"
# Importing every library is slow, so most tests leave only SQLAlchemy on.
OTHERS = ",".join(f"spanloom_{kind.name}" for kind in integrations() if kind is not SQLAlchemyInstrumentor)

RIVAL = """
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

class Instrumentor(BaseInstrumentor):
    def instrumentation_dependencies(self): return []
    def _instrument(self, **kwargs): pass
    def _uninstrument(self, **kwargs): pass
"""


@pytest.fixture
def doctor(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(DISABLED, OTHERS)
    monkeypatch.setenv("COLUMNS", "100")

    def run(config=None, as_json=True, **variables):
        if config is not None:
            Path("spanloom.toml").write_text(config)
            variables["OTEL_PYTHON_SPANLOOM_CONFIG"] = "spanloom.toml"
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        status = main(["doctor", "--json"] if as_json else ["doctor"])
        out = capsys.readouterr().out
        if not as_json:
            return out
        report = json.loads(out)
        assert (status, report["ok"]) == ((1, False) if report["problems"] else (0, True))
        return report

    return run


def by(key, items):
    return {item[key]: item for item in items}


def install_rival(directory, library, requires="sqlalchemy"):
    (directory / "rival").mkdir(exist_ok=True)
    (directory / "rival" / f"{library}.py").write_text(RIVAL)
    info = directory / f"rival_{library}-1.0.dist-info"
    info.mkdir()
    requirement = f"Requires-Dist: {requires}; extra == 'instruments'"
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: rival-{library}\nVersion: 1.0\n{requirement}\n"
    )
    (info / "entry_points.txt").write_text(
        f"[opentelemetry_instrumentor]\ntheir_{library} = rival.{library}:Instrumentor\n"
    )


def test_every_installed_library_is_patched_and_released_again(doctor):
    report = doctor(**{DISABLED: ""})
    assert {item["status"] for item in report["libraries"] if item["version"]} == {"patched"}
    assert report["problems"] == []
    assert not any(kind().is_instrumented_by_opentelemetry for kind in integrations())


def test_a_disabled_or_absent_library_is_skipped_and_no_problem(doctor, monkeypatch):
    monkeypatch.setattr(SQLAlchemyInstrumentor, "library", Library("absent", "absent", ">=1"))
    report = doctor()
    found = by("name", report["libraries"])
    assert (found["sqlalchemy"]["status"], found["sqlalchemy"]["reason"]) == ("skipped", "not installed")
    assert (found["openai"]["status"], found["openai"]["reason"]) == ("skipped", f"listed in {DISABLED}")
    assert report["ok"]


def lose_a_target(patcher, runtime):
    patcher.before("sqlalchemy.dialects.oracle.base:Gone.method", print)


def break_down(patcher, runtime):
    raise KeyError("hook")


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        ({"library": Library("sqlalchemy", "sqlalchemy", "<1")}, "unsupported", "supported versions are <1"),
        ({"library": Library("sqlalchemy.gone", "sqlalchemy", ">1")}, "failed", "raises ModuleNotFoundError"),
        ({"hooks": [lose_a_target]}, "partly patched", "oracle.base:Gone.method"),
        ({"hooks": [break_down]}, "failed", "patching it raises KeyError"),
    ],
)
def test_a_library_that_is_not_fully_traced_is_a_problem(
    doctor, monkeypatch, contained_errors, change, status, reason
):
    for name, value in change.items():
        monkeypatch.setattr(SQLAlchemyInstrumentor, name, value)
    report = doctor()
    contained_errors.clear()
    assert by("name", report["libraries"])["sqlalchemy"]["status"] == status
    (problem,) = report["problems"]
    assert reason in problem


def test_settings_come_with_their_source(doctor):
    report = doctor('detail = "steps"\n[sampling]\nkeep_share = 0.5', OTEL_PYTHON_SPANLOOM_CONVENTION="Both")
    found = {item["name"]: (item["value"], item["source"]) for item in report["settings"]}
    assert found["convention"] == ("both", "variable")
    assert found["detail"] == ("steps", "file")
    assert found["capture_content"] == ("NO_CONTENT", "default")
    assert "keep_share 0.5" in found["sampling"][0]


def privacy(report):
    return {item["name"]: item["state"] for item in report["privacy"]}


def test_privacy_by_default(doctor):
    report = doctor()
    found = privacy(report)
    assert (found["content"], found["hash key"], found["tenant rules"]) == (
        "none leaves",
        "this machine's",
        "none",
    )
    assert "the rest loses only credentials" in found["other libraries"]
    assert found["user"].startswith("from user_id, ")
    assert any("On another machine" in note for note in report["notes"])


@needs("fastapi>=0.170")
def test_privacy_as_configured(doctor):
    rules = "[privacy]\nforeign_spans = false\n[privacy.tenants.hooli]\nuser_content = 'drop'\n"
    report = doctor(rules)
    assert privacy(report)["other libraries"] == "not covered (here: fastapi)"
    assert privacy(report)["tenant rules"] == "for 1 tenant; without effect while no content leaves"
    assert any("fastapi sends query strings" in note for note in report["notes"])

    rules = "capture_content = 'SPAN_ONLY'\n" + rules.replace("false", "true")
    report = doctor(rules)
    assert privacy(report)["content"].startswith("SPAN_ONLY: user_content redact, ")
    assert privacy(report)["other libraries"].startswith("all their spans")
    assert any("set tenant in [identity]" in note for note in report["notes"])

    report = doctor(rules + "[identity]\ntenant = 'org'\n")
    assert privacy(report)["tenant"].startswith("from org, tenant_id")
    assert "[identity]" not in str(report["notes"]) and "hooli" not in str(report)


def test_a_hash_key_that_cannot_be_saved_is_a_problem(doctor, tmp_path):
    (blocked := tmp_path / "file").touch()
    report = doctor(XDG_STATE_HOME=str(blocked), TMPDIR=str(blocked))
    assert privacy(report)["hash key"] == "random in each process"
    assert "No key for pseudonyms" in report["problems"][0]


def test_an_ai_library_that_is_not_traced_is_named(doctor, tmp_path, monkeypatch):
    (info := tmp_path / "semantic_kernel-1.5.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: semantic-kernel\nVersion: 1.5\n")
    monkeypatch.syspath_prepend(tmp_path)
    report = doctor()
    assert by("distribution", report["untraced"])["semantic-kernel"]["version"] == "1.5"
    assert any("no integration for semantic-kernel" in note for note in report["notes"])


@pytest.mark.parametrize("as_json", [True, False])
def test_no_secret_is_reported(doctor, as_json):
    report = doctor(
        as_json=as_json,
        OTEL_PYTHON_SPANLOOM_HASH_KEY="secret-1",
        OTEL_PYTHON_SPANLOOM_HASHKEY="secret-2",
        OTEL_PYTHON_SPANLOOM_CONTENT_STORE="memory://me:secret/3@bucket/path?sig=secret-4",
        OTEL_EXPORTER_OTLP_ENDPOINT="http://me:secret-5@127.0.0.1:9/v1?key=secret-6",
        OTEL_EXPORTER_OTLP_LOGS_ENDPOINT="http://127.0.0.1:9/v1?key=a@secret-8",
        OTEL_EXPORTER_OTLP_HEADERS="authorization=secret-7",
    )
    assert "secret" not in str(report)
    assert "http://127.0.0.1:9/v1" in str(report)
    assert "key for pseudonyms" not in str(report)


@pytest.mark.parametrize(
    ("variables", "problem"),
    [
        ({"OTEL_PYTHON_SPANLOOM_CONVENTION": "genia"}, "must be one of genai"),
        ({"OTEL_PYTHON_SPANLOOM_CONVENTON": "both"}, "Did you mean OTEL_PYTHON_SPANLOOM_CONVENTION?"),
        ({"OTEL_PYTHON_SPANLOOM_CONFIG": "absent.toml"}, "cannot read the config file"),
        ({"OTEL_TRACES_EXPORTER": "console, zipkin"}, "exporter 'zipkin' is not installed"),
        ({"OTEL_METRICS_EXPORTER": "spanloom"}, "metrics exporter 'spanloom' is not installed"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "grpc or http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "spanloom", "OTEL_PYTHON_SPANLOOM_FILE": "."}, "cannot be written"),
        ({"OTEL_SDK_DISABLED": "True"}, "nothing is recorded"),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, "no span is recorded"),
    ],
)
def test_problems_in_the_environment(doctor, variables, problem):
    (found,) = doctor(**variables)["problems"]
    assert problem in found


def test_the_file_exporter_is_reported_and_nothing_is_written(doctor, tmp_path):
    report = doctor(OTEL_TRACES_EXPORTER="spanloom")
    assert [(item["name"], item["destination"]) for item in report["exporters"]] == [
        ("spanloom", str(tmp_path / "spanloom-traces.jsonl")),
        ("none", None),
        ("none", None),
    ]
    assert not list(tmp_path.iterdir())


def test_trace_paths_are_checked_without_running_the_application(doctor, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "shop/tools.py").write_text("from os import getcwd\nclass Bot:\n    def ask(self): typo()\n")
    (tmp_path / "starry.py").write_text("from os import *")
    (tmp_path / "torn.py").write_text("def (")
    expected = {
        "shop.tools:Bot.ask": "found",
        "shop.tools:getcwd": "found",
        "shop.tools:Bot.inherited": "not checked",
        "starry:anything": "not checked",
        "__main__:run": "not checked",
        "shop.tools:typo": "missing",
        "shop.absent:x": "missing",
        "absent:x": "missing",
        "shop.tools.Bot": "missing",
        "torn:x": "missing",
    }
    report = doctor(f"[trace]\ntools = {json.dumps(list(expected))}")
    assert {item["path"]: item["status"] for item in report["trace"]} == expected
    assert len(report["problems"]) == 5


def test_the_setting_that_is_offered_for_a_clash_ends_it(doctor, tmp_path, monkeypatch):
    install_rival(tmp_path, "sqlalchemy")
    install_rival(tmp_path, "openai_v2")  # Ours is disabled.
    monkeypatch.syspath_prepend(tmp_path)
    setting = f"{OTHERS},their_sqlalchemy"
    assert f"also by rival-sqlalchemy. Set {DISABLED}={setting}\n" in doctor(as_json=False)
    assert doctor(**{DISABLED: setting})["ok"]


def test_a_suite_that_would_not_load_is_no_clash(doctor, tmp_path, monkeypatch):
    install_rival(tmp_path, "sqlalchemy", requires="sqlalchemy<1")
    monkeypatch.syspath_prepend(tmp_path)
    assert doctor()["other_suites"] == []


def launched(directory, *command, disabled=""):
    path = os.pathsep.join([str(directory), *filter(None, [os.environ.get("PYTHONPATH")])])
    launcher = [Path(sysconfig.get_path("scripts"), "opentelemetry-instrument"), "--traces_exporter", "none"]
    quiet = {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    environment = os.environ | quiet | {"PYTHONPATH": path, DISABLED: disabled}
    return subprocess.run([*launcher, *command], env=environment, capture_output=True, text=True, timeout=120)


def test_zero_code_launch_warns_once_of_all_clashes(tmp_path):
    for library in ("sqlalchemy", "openai_v2", "flask"):
        install_rival(tmp_path, library)
    (warning,) = launched(tmp_path, sys.executable, "-c", "pass").stderr.splitlines()
    assert warning == (
        "spanloom: calls will be traced twice, also by rival-openai_v2, rival-sqlalchemy. "
        f"To stop that, set {DISABLED}=their_openai_v2,their_sqlalchemy"
    )
    assert (
        launched(
            tmp_path, sys.executable, "-c", "pass", disabled="their_openai_v2,spanloom_sqlalchemy"
        ).stderr
        == ""
    )


def test_the_doctor_sees_the_launchers_flags(tmp_path):
    command = ["--spanloom_convention", "both", sys.executable, "-m", "spanloom", "doctor", "--json"]
    report = json.loads(launched(tmp_path, *command, disabled=OTHERS).stdout)
    assert by("name", report["settings"])["convention"]["value"] == "both"
    assert by("name", report["libraries"])["sqlalchemy"]["status"] == "patched"
