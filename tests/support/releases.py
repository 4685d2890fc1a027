"""Skips a test on releases that lack what it uses."""

from importlib.metadata import PackageNotFoundError, version

import pytest
from packaging.requirements import Requirement


def _is_installed(requirement):
    try:
        return requirement.specifier.contains(version(requirement.name), prereleases=True)
    except PackageNotFoundError:
        return False


def needs(*requirements):
    missing = [each for each in requirements if not _is_installed(Requirement(each))]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")
