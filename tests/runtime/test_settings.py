import pytest

import spanloom
from spanloom.config.settings import resolve
from spanloom.runtime import active

CONVENTION = "OTEL_PYTHON_SPANLOOM_CONVENTION"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "spanloom.toml"
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_CONFIG", str(path))
    return path


def test_defaults():
    settings = resolve()
    assert settings[:7] == ("genai", "1.41", "NO_CONTENT", "operations", None, False, True)
    assert set(settings.sources.values()) == {"default"}


def test_keyword_beats_variable_beats_file(config, monkeypatch):
    config.write_text('convention = "both"\ngenai_version = 0.1\ndetail = "steps"\ntranslate = true')
    monkeypatch.setenv(CONVENTION, "  OpenInference ")
    monkeypatch.setenv("OTEL_PYTHON_SPANLOOM_DETAIL", "steps")
    settings = resolve(detail="operations")
    names = ("detail", "convention", "genai_version", "translate")
    assert [(getattr(settings, name), settings.sources[name]) for name in names] == [
        ("operations", "keyword"),
        ("openinference", "variable"),
        ("0.1", "file"),
        (True, "file"),
    ]


@pytest.mark.parametrize("given", [True, "true", " span_only "])
def test_true_means_span_only(given):
    assert resolve(capture_content=given).capture_content == "SPAN_ONLY"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"convention": "otel"}, "genai, openinference, both"),
        ({"conventoin": "both"}, "unknown setting 'conventoin'"),
        ({"tools": {"pay": {"side_effect": "maybe"}}}, "bad tools.*maybe"),
        ({"prices": {"models": {"m": {"input": -1}}}}, "bad prices"),
    ],
)
def test_bad_keyword_raises_and_instruments_nothing(keywords, message):
    with pytest.raises(ValueError, match=message):
        spanloom.instrument(**keywords)
    assert not spanloom.OpenAIInstrumentor().is_instrumented_by_opentelemetry


def test_bad_variable_warns_once_for_all_instrumentors(monkeypatch, caplog):
    monkeypatch.setenv(CONVENTION, "otel\x1b[31m")
    spanloom.instrument()
    (record,) = caplog.records
    assert CONVENTION in record.getMessage() and "\x1b" not in record.getMessage()
    assert active.latest().settings.convention == "genai"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"[privacy", "Expected"),
        (b"[privcy]\n", "unknown settings: privcy"),
        (b"[privacy]\nno_such_rule = 1", "no_such_rule"),
        ("env = 'x'".encode("utf-16"), "not UTF-8"),
        (b"#" * (2**20 + 1), "larger than 1 MB"),
        (b"env = 'a'\nENV = 'b'", "twice"),
    ],
    ids=["missing", "syntax", "misspelt", "policy", "utf-16", "huge", "twice"],
)
def test_policy_that_cannot_be_read_means_no_content(config, monkeypatch, caplog, data, cause):
    if data is not None:
        config.write_bytes(data)
    monkeypatch.setenv(CAPTURE, "true")
    settings = resolve(content_store="store")
    assert (settings.capture_content, settings.content_store) == ("NO_CONTENT", None)
    (record,) = caplog.records
    assert cause in record.getMessage() and str(config) in record.getMessage()


def test_bad_prices_cost_only_that_table(config, caplog):
    config.write_text("capture_content = true\n[prices]\nmodels = 3")
    settings = resolve()
    assert (settings.capture_content, dict(settings.sections)) == ("SPAN_ONLY", {})
    assert "bad [prices]" in caplog.text


def test_file_as_windows_saves_it(config):
    config.write_bytes(b'\xef\xbb\xbf\r\nConvention = " Both "\r\n\r\n[Indexes]\r\nDocs = "v1"\r\n')
    settings = resolve()
    assert (settings.convention, settings.sections, settings.problems) == (
        "both",
        {"indexes": {"Docs": "v1"}},
        (),
    )


def test_hash_key_is_never_printed():
    assert "pepper" not in repr(resolve(hash_key="pepper"))
