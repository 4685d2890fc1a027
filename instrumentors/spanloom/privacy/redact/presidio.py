"""Finds names and places with Presidio. It takes milliseconds a text, so only the store's thread runs it."""

from __future__ import annotations

import logging
from functools import cache, lru_cache
from typing import Any

from spanloom.privacy.redact.rules import Counts, Presidio
from spanloom.privacy.redact.scanner import Finding, replace
from spanloom.privacy.store.layout import StoreError

_STRUCTURE = frozenset(("type", "role", "id", "finish_reason", "modality", "mime_type", "version"))
# spaCy's memory grows with a text's length, so a long one is read in windows that overlap.
_WINDOW, _OVERLAP = 20_000, 200


def scrub(settings: Presidio, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _value(settings, value, "messages" in name or "documents" in name)
        for name, value in fields.items()
    }


def _value(settings: Presidio, value: Any, has_structure: bool) -> Any:
    if isinstance(value, str):
        return _cached_text(settings, value) if len(value) <= _WINDOW else _text(settings, value)
    if isinstance(value, list):
        return [_value(settings, item, has_structure) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for position, (key, item) in enumerate(value.items()):
        if not (has_structure and key in _STRUCTURE):
            item = _value(settings, item, has_structure and key == "parts")
        # A key of several words may be a name, as in totals by customer.
        clean_key = _cached_text(settings, key) if " " in key else key
        result[key if clean_key == key else f"{clean_key} {position}"] = item
    return result


def _text(settings: Presidio, text: str) -> str:
    engine = _engine(settings)
    if isinstance(engine, str):
        raise StoreError(engine)
    found = [
        (start + each.start, start + each.end, each.entity_type)
        for start in range(0, len(text), _WINDOW - _OVERLAP)
        for each in engine.analyze(
            text[start : start + _WINDOW],
            settings.language,
            list(settings.entities),
            score_threshold=settings.min_score,
        )
    ]
    offsets, last = {0: 0}, 0
    for position in sorted({position for start, end, _ in found for position in (start, end)}):
        offsets[position] = offsets[last] + len(text[last:position].encode())
        last = position
    findings = [
        Finding(offsets[start], offsets[end], kind)
        for start, end, kind in found
        if not _is_placeholder(text, start, end)
    ]
    return replace(text.encode(), findings, Counts()).decode()


# Cached, because every call repeats the conversation's history.
_cached_text = lru_cache(maxsize=256)(_text)


def _is_placeholder(text: str, start: int, end: int) -> bool:
    word = text[start:end].strip("<>")
    return (word.isupper() and f"<{word}>" in text[max(start - 1, 0) : end + 1]) or word.startswith("HASH:")


@cache
def _engine(settings: Presidio) -> Any:
    """The analyzer, or why there is none."""
    try:
        import spacy
        from presidio_analyzer import AnalyzerEngine
        from presidio_analyzer.nlp_engine import SpacyNlpEngine
    except ImportError:
        return "the policy asks for Presidio, but presidio-analyzer is not installed"
    language = SpacyNlpEngine(models=[{"lang_code": settings.language, "model_name": settings.model}])
    try:
        # Presidio's own `load` would download a missing model.
        language.nlp = {settings.language: spacy.load(settings.model)}
    except OSError:
        return f"the spaCy model {settings.model} is not installed"
    # Presidio would warn of each label that it has no name for, and of each recognizer of another language.
    labels = language.nlp[settings.language].pipe_labels.get("ner", ())
    names = language.ner_model_configuration
    names.labels_to_ignore = [
        label for label in labels if label not in names.model_to_presidio_entity_mapping
    ]
    logger = logging.getLogger("presidio-analyzer")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        engine = AnalyzerEngine(nlp_engine=language, supported_languages=[settings.language])
    finally:
        logger.setLevel(level)
    if unknown := set(settings.entities).difference(engine.get_supported_entities(settings.language)):
        return f"Presidio has no recognizer for {', '.join(sorted(unknown))}"
    return engine
