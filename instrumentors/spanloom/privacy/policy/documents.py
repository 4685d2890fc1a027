"""Takes the content out of retrieved documents, or redacts it. Their ids and scores stay."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spanloom.privacy.redact.rules import Counts
from spanloom_conventions.model.records import RECORD_TYPES

if TYPE_CHECKING:
    from spanloom.privacy.redact.redactor import Redactor

DOCUMENT_FIELDS = frozenset(name for kind in RECORD_TYPES for name in kind.document_fields)
# The members of a document that are metadata. Those that name it are cleaned as identifiers.
DOCUMENT_NAMES = ("id", "version", "source")
DOCUMENT_METADATA = frozenset((*DOCUMENT_NAMES, "score", "date"))
_TEXT_DOCUMENT = DOCUMENT_METADATA | {"content"}


def without_content(documents: list[Any]) -> list[Any]:
    return [{name: item for name, item in each.items() if name in DOCUMENT_METADATA} for each in documents]


def redacted(documents: list[Any], redactor: Redactor, counts: Counts) -> list[Any]:
    """Each text is redacted by itself, so that the cache knows it when it is retrieved again."""
    result = list(documents)
    texts = [text if type(text := each.get("content")) is str else "" for each in documents]
    if not (all(texts) and all(map(_TEXT_DOCUMENT.issuperset, documents))):
        rests = [each | {"content": ""} if texts[at] else each for at, each in enumerate(documents)]
        for position in redactor.suspects(rests):
            result[position] = documents[position] | {
                member: redactor.value(value, counts)
                for member, value in rests[position].items()
                if value and member not in DOCUMENT_METADATA
            }
    for position, text in redactor.changed_texts(texts, counts).items():
        result[position] = result[position] | {"content": text}
    return result
