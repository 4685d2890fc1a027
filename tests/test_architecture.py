"""Integrations declare, and the runtime owns the span. `lint-imports` checks the layers."""

import ast
import re
from pathlib import Path

import pytest

import spanloom

PACKAGE = Path(spanloom.__file__).parent
MODULES = [*(PACKAGE / "integrations").rglob("*.py"), *(PACKAGE / "formats").rglob("*.py")]
ATTRIBUTE_NAME = re.compile(
    r"(gen_ai|llm|openinference|app|db|retrieval|embedding|reranker|spanloom)\.[a-z_.]+"
    r"|(error\.type|(input|output)\.value|server\.(address|port)|(session|user)\.id|tool\.name)"
)
INTERNALS = {
    *("set_attribute", "set_attributes", "add_event", "set_status", "update_name", "start_span"),
    *("span", "scope", "policy", "memo", "pipeline", "gate", "merged_call", "merged_fields", "billed_below"),
    *("policy_at_start", "_site"),
}


def offences(source, own_package):
    allowed = ("spanloom.extend", "spanloom.formats", own_package)
    if own_package.startswith("spanloom.formats"):
        allowed = ("spanloom.formats", "spanloom_conventions.model")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and ATTRIBUTE_NAME.fullmatch(str(node.value)):
            yield f"spells {node.value}"
        elif isinstance(node, ast.Attribute) and node.attr in INTERNALS:
            yield f"touches {node.attr}"
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("spanloom") and not name.startswith(allowed):
                    yield f"imports {name}"


def test_integrations_and_formats_keep_to_what_is_public():
    found = {}
    for path in MODULES:
        name = path.relative_to(PACKAGE.parent)
        if offending := sorted(set(offences(path.read_text(), ".".join(name.with_suffix("").parts[:3])))):
            found[str(name)] = offending
    assert MODULES and found == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("call.operation.span.set_attribute('gen_ai.tool.name', 1)", ["spells", "touches", "touches"]),
        ("from spanloom.privacy.redact import scanner", ["imports"]),
        ("from spanloom import runtime", ["imports"]),
        ("from spanloom.extend import Hook", []),
    ],
)
def test_the_check_can_fail(source, expected):
    assert sorted(each.split()[0] for each in offences(source, "spanloom.integrations.x")) == expected
