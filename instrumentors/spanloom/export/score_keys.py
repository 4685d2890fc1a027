"""The attributes that join a score to what it judges, for code that cannot afford to read every span."""

from __future__ import annotations

from spanloom_conventions.model.records import Evaluation, Inference, Record
from spanloom_conventions.tables import key_maps
from spanloom_conventions.tables.rows import Key


def _keys(field: str, *kinds: type[Record]) -> frozenset[str]:
    return frozenset(
        row.key
        for kind in kinds
        for convention in key_maps.CONVENTIONS
        for row in key_maps.rows(kind, convention, key_maps.GENAI_VERSIONS[0])
        if isinstance(row, Key) and row.field == field
    )


SCORE_KEYS = _keys("name", Evaluation)
RESPONSE_ID_KEYS = _keys("response_id", Inference, Evaluation)
