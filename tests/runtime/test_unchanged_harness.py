"""The comparison of traced and untraced runs must itself be able to fail."""

import logging
import warnings

import pytest
import wrapt

import spanloom
from tests.support.unchanged import assert_process_unchanged, assert_unchanged

DIFFERENCES = {
    "outcome": lambda sent: wrapt.ObjectProxy(1),
    "warnings": lambda sent: warnings.warn("old", stacklevel=1) or 1,
    "logs": lambda sent: logging.getLogger("app").error("lost") or 1,
    "output": lambda sent: print("hello") or 1,
    "requests": lambda sent: sent.append("again") or 1,
}


@pytest.mark.parametrize("aspect", DIFFERENCES)
def test_a_difference_is_found(telemetry, aspect):
    sent, runs = [], [lambda sent: 1, DIFFERENCES[aspect]]

    def program():
        with spanloom.step("work"):
            return runs.pop(0)(sent)

    with pytest.raises(AssertionError, match=f"^{aspect}"):
        assert_unchanged(telemetry, program, requests=sent)


def test_a_difference_between_processes_is_found(tmp_path):
    with pytest.raises(AssertionError, match=r"^returncode"):
        assert_process_unchanged(tmp_path, "-c", "import sys; sys.exit(int('spanloom' in sys.modules))")
