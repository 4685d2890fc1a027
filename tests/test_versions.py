"""The ranges that we declare are the ones that `nox -s versions` tests."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from spanloom.instrumentors import integrations

ROOT = Path(__file__).parent.parent
LIBRARIES = [kind.library for kind in integrations() if kind.library]
TRACED = [Requirement(library.distribution + library.versions) for library in LIBRARIES]
DEPENDENCIES = [
    Requirement(line)
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
]


def pins(name):
    files = ROOT.glob("requirements/*.txt")
    pattern = re.compile(rf"^{re.escape(name)}(?:\[\w+\])?==(\S+)", re.M)
    return [Version(pin) for file in files for pin in pattern.findall(file.read_text())]


def bound(requirement, operator):
    (version,) = [each.version for each in requirement.specifier if each.operator == operator]
    return Version(version)


@pytest.mark.parametrize("requirement", TRACED + DEPENDENCIES, ids=lambda requirement: requirement.name)
def test_lower_bound_is_the_oldest_pin(requirement):
    assert bound(requirement, ">=") == min(pins(requirement.name))


@pytest.mark.parametrize("requirement", TRACED, ids=lambda requirement: requirement.name)
def test_range_holds_every_pin_and_no_untested_major(requirement):
    tested = pins(requirement.name)
    assert all(pin in requirement.specifier for pin in tested)
    assert bound(requirement, "<") <= Version(str(max(tested).major + 1))


def test_manual_states_the_declared_ranges():
    rows = re.findall(r"^\| \[`([\w-]+)`\]\S* \| (\S+) \|", (ROOT / "docs/libraries.md").read_text(), re.M)
    assert dict(rows) == {library.distribution: library.versions for library in LIBRARIES}
