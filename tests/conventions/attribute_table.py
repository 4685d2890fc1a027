"""Writes docs/attributes.md from the mapping tables: `python -m tests.conventions.attribute_table`."""

from pathlib import Path

from spanloom_conventions.model import records
from spanloom_conventions.tables import key_maps, legacy, neutral, openinference
from spanloom_conventions.tables.rows import Derived, Flat, Spread, rows_for
from spanloom_conventions.tables.unmapped import OPENINFERENCE_UNMAPPED

PAGE = Path(__file__).parents[2] / "docs" / "attributes.md"
INTRODUCTION = f"""\
# Attributes

<!-- Generated from the mapping tables by `python -m tests.conventions.attribute_table`. -->

Each fact that Spanloom records, with its key in each convention. The tier says what has to be switched on
for it to leave the process; documents also hold retrieved content. A key in *italics* is computed from the
field. `N` is an index, and a version in brackets limits a key to that version of GenAI. The last column
has the older GenAI and OpenLLMetry keys that [translation](translation.md) reads.

Where content goes to a content store, the key has `{neutral.REF_SUFFIX}` appended and holds the reference.
"""
HEADER = "| Field | Tier | GenAI | OpenInference | Also read from |\n|---|---|---|---|---|"


def _keys(rows, field):
    found = []
    for row in rows:
        if field in row.holds or getattr(row, "field", None) == field:
            ending = ".N.*" if isinstance(row, Flat) else ".*" if isinstance(row, Spread) else ""
            key = f"`{row.key}{ending}`"
            found.append(key if row.holds else f"*{key}*")
    return list(dict.fromkeys(found))


def _line(kind, field):
    older, newer = (_keys(key_maps.rows(kind, "genai", version), field) for version in ("1.41", "0.1"))
    genai = [key if key in newer else f"{key} (1.41)" for key in older]
    genai += [f"{key} (0.1)" for key in newer if key not in older]
    columns = (
        genai,
        _keys(key_maps.rows(kind, "openinference", "1.41"), field),
        _keys(rows_for(legacy.TABLE, kind), field),
    )
    return f"| `{field}` | {kind.tiers[field]} | " + " | ".join("<br>".join(keys) for keys in columns) + " |"


def _lines(kind):
    return [
        _line(kind, field) for field in kind.annotations if field not in {*kind.unexported, "content_refs"}
    ]


def render():
    common = _lines(records.Record)
    sections = [INTRODUCTION, "## Every span\n", HEADER, *common]
    for kind in records.RECORD_TYPES:
        rows = key_maps.rows(kind, "openinference", "1.41")
        computed = [f"*`{row.key}`*" for row in rows if isinstance(row, Derived) and not row.holds]
        names = [
            kind.operation and f"The operation is `{kind.operation}`.",
            kind in openinference.KINDS and f"The OpenInference kind is `{openinference.KINDS[kind]}`.",
            computed[1:] and f"OpenInference also has {' and '.join(computed[1:])}.",
        ]
        sections += [f"\n## {kind.__name__}\n"]
        sections += [" ".join(filter(None, names)) + "\n"] if any(names) else []
        own = [line for line in _lines(kind) if line not in common]
        sections += [HEADER, *own] if own else ["It has only the fields of every span."]
    sections += ["\n## OpenInference keys with no field\n", "| Keys | Why |\n|---|---|"]
    for reason in dict.fromkeys(OPENINFERENCE_UNMAPPED.values()):
        keys = (f"`{key}`" for key, why in OPENINFERENCE_UNMAPPED.items() if why == reason)
        sections.append(f"| {', '.join(keys)} | {reason} |")
    return "\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
