"""Resolves the settings: keyword beats variable beats config file beats default."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from spanloom import environment_variables as variables
from spanloom.diagnostics import warn_once

NO_CONTENT = "NO_CONTENT"
MAX_CONFIG_BYTES = 1024 * 1024


class _Option(NamedTuple):
    variable: str
    choices: tuple[str, ...] = ()  # The default comes first. Empty: any text, and none by default.
    aliases: Mapping[str, str] = {}


OPTIONS = {
    "convention": _Option(variables.OTEL_PYTHON_SPANLOOM_CONVENTION, ("genai", "openinference", "both")),
    "genai_version": _Option(variables.OTEL_PYTHON_SPANLOOM_GENAI_VERSION, ("1.41", "0.1")),
    "capture_content": _Option(
        variables.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT,
        (NO_CONTENT, "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"),
        {"true": "SPAN_ONLY", "false": NO_CONTENT},
    ),
    "detail": _Option(variables.OTEL_PYTHON_SPANLOOM_DETAIL, ("operations", "steps")),
    "content_store": _Option(variables.OTEL_PYTHON_SPANLOOM_CONTENT_STORE),
    "translate": _Option(variables.OTEL_PYTHON_SPANLOOM_TRANSLATE, ("false", "true")),
    "link_pauses": _Option(variables.OTEL_PYTHON_SPANLOOM_LINK_PAUSES, ("true", "false")),
    "config": _Option(variables.OTEL_PYTHON_SPANLOOM_CONFIG),
    "hash_key": _Option(variables.OTEL_PYTHON_SPANLOOM_HASH_KEY),
    "env": _Option(variables.OTEL_PYTHON_SPANLOOM_ENV),
    "deployment_ring": _Option(variables.OTEL_PYTHON_SPANLOOM_DEPLOYMENT_RING),
    "experiment_id": _Option(variables.OTEL_PYTHON_SPANLOOM_EXPERIMENT_ID),
    "experiment_variant": _Option(variables.OTEL_PYTHON_SPANLOOM_EXPERIMENT_VARIANT),
    "agent_version": _Option(variables.OTEL_PYTHON_SPANLOOM_AGENT_VERSION),
    "index_snapshot": _Option(variables.OTEL_PYTHON_SPANLOOM_INDEX_SNAPSHOT),
    "schema_version": _Option(variables.OTEL_PYTHON_SPANLOOM_SCHEMA_VERSION),
}

# Tables of the config file, which are also keywords.
SECTIONS = ("privacy", "prices", "tools", "indexes", "sampling", "trace", "identity")


class Settings(NamedTuple):
    convention: str
    genai_version: str
    capture_content: str
    detail: str
    content_store: str | None
    translate: bool
    link_pauses: bool
    config: str | None
    hash_key: str | None
    env: str | None
    deployment_ring: str | None
    experiment_id: str | None
    experiment_variant: str | None
    agent_version: str | None
    index_snapshot: str | None
    schema_version: str | None
    sections: Mapping[str, Any]  # parsed, by name; only those that were given
    sources: Mapping[str, str]  # keyword, variable, file or default
    problems: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Settings(convention={self.convention!r}, capture_content={self.capture_content!r}, ...)"


def resolve(**keywords: Any) -> Settings:
    """A bad keyword raises ValueError. A bad variable or file warns, and the safe default applies."""
    for name in keywords:
        if name not in OPTIONS and name not in SECTIONS:
            raise ValueError(f"unknown setting {name!r}; the settings are {', '.join([*OPTIONS, *SECTIONS])}")
    resolver = _Resolver({name: value for name, value in keywords.items() if value is not None})
    resolver.read_file(resolver.option("config"))
    values: dict[str, Any] = {name: resolver.option(name) for name in OPTIONS}
    sections = {name: parsed for name in SECTIONS if (parsed := resolver.section(name)) is not None}
    values.update({name: values[name] == "true" for name in ("translate", "link_pauses")})
    if resolver.policy_in_doubt:
        values.update(capture_content=NO_CONTENT, content_store=None)
        resolver.sources.update(capture_content="default", content_store="default")
    for problem in resolver.problems:
        warn_once(problem)
    return Settings(**values, sections=sections, sources=resolver.sources, problems=tuple(resolver.problems))


class _Resolver:
    def __init__(self, keywords: dict[str, Any]) -> None:
        self.keywords = keywords
        self.file: dict[str, Any] = {}
        self.path = ""
        self.sources: dict[str, str] = {}
        self.problems: list[str] = []
        self.policy_in_doubt = False

    def read_file(self, path: str | None) -> None:
        if path is None:
            return
        self.path = path
        try:
            self.file = _read_toml(path)
        except (OSError, ValueError, RecursionError) as error:
            self._doubt_policy(f"cannot read the config file {path}: {error}")
        # A misspelt table may have been meant as the privacy policy.
        if unknown := [name for name in self.file if name not in OPTIONS and name not in SECTIONS]:
            self._doubt_policy(f"{path} has unknown settings: {', '.join(unknown)}")

    def _doubt_policy(self, problem: str) -> None:
        self.policy_in_doubt = True
        self.problems.append(f"{problem}. No content is captured.")

    def option(self, name: str) -> str | None:
        option = OPTIONS[name]
        default = option.choices[0] if option.choices else None
        if name in self.keywords:
            self.sources[name] = "keyword"
            return _parse(name, option, self.keywords[name])
        given: Any = os.environ.get(option.variable, "").strip()
        source, label = "variable", option.variable
        if not given:
            given, source, label = self.file.get(name), "file", f"{name} in {self.path}"
        self.sources[name] = "default"
        if given is None:
            return default
        try:
            value = _parse(label, option, given)
        except ValueError as error:
            self.problems.append(f"{error}. Using {default or 'none'}.")
            return default
        self.sources[name] = source
        return value

    def section(self, name: str) -> Any:
        if name in self.keywords:
            self.sources[name] = "keyword"
            try:
                return _parse_section(name, self.keywords[name])
            except ValueError as error:
                raise ValueError(f"bad {name}: {error}") from None
        if name not in self.file:
            return None
        try:
            parsed = _parse_section(name, self.file[name])
        except Exception as error:
            problem = f"bad [{name}] in {self.path}: {error}"
            if name in ("privacy", "identity"):  # Tenants' rules depend on both.
                self._doubt_policy(problem)
            else:
                self.problems.append(f"{problem}. The table is ignored.")
            return None
        self.sources[name] = "file"
        return parsed


def _parse_section(name: str, table: Any) -> Any:
    """The parsers are imported here, so that a program with no config pays nothing for them."""
    if name == "privacy":
        from spanloom.privacy.policy.config import parse_privacy

        return parse_privacy(table)
    from spanloom.config.sections import parse_table

    return parse_table(name, table)


def _parse(label: str, option: _Option, given: Any) -> str | None:
    if not option.choices:
        if not isinstance(given, (str, int, float, os.PathLike)):
            raise ValueError(f"{label} must be text, not {type(given).__name__}")
        return str(given).strip() or None
    word = str(given).strip().lower()
    choice = {choice.lower(): choice for choice in option.choices}.get(word) or option.aliases.get(word)
    if choice is None:
        raise ValueError(f"{label} must be one of {', '.join(option.choices)}, not {given!r:.80}")
    return choice


def _read_toml(path: str) -> dict[str, Any]:
    import tomllib

    with open(os.path.expanduser(path), "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError("it is larger than 1 MB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    table = tomllib.loads(text)
    settings = {name.strip().lower(): value for name, value in table.items()}
    if len(settings) < len(table):
        raise ValueError("a setting is given twice, in different letter case")
    return settings
