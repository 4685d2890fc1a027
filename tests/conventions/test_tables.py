from openinference.semconv.trace import OpenInferenceSpanKindValues, RerankerAttributes, SpanAttributes

from spanloom_conventions.tables import openinference
from spanloom_conventions.tables.unmapped import OPENINFERENCE_UNMAPPED
from tests.conventions import attribute_table

# A key such as `evaluations.0.evaluation.name` maps the list `evaluations`.
MAPPED = {row.key.partition(".0.")[0] for rows in openinference.TABLE.values() for row in rows}


def test_every_openinference_span_attribute_is_mapped_or_listed():
    groups = (SpanAttributes, RerankerAttributes)
    declared = {key for group in groups for name, key in vars(group).items() if name.isupper()}
    assert declared - MAPPED - OPENINFERENCE_UNMAPPED.keys() == set()
    assert MAPPED.isdisjoint(OPENINFERENCE_UNMAPPED)


def test_every_openinference_kind_is_mapped_or_known():
    kinds = {kind.value for kind in OpenInferenceSpanKindValues}
    assert kinds - set(openinference.KINDS.values()) == {"DECISION", "UNKNOWN"}


def test_the_attribute_page_is_current():
    page = attribute_table.PAGE.read_text(encoding="utf-8")
    assert page == attribute_table.render(), "run `python -m tests.conventions.attribute_table`"
