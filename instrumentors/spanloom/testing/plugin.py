"""The pytest plugin."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spanloom.testing.capture import Capture


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "spanloom(**settings): settings for the spanloom_capture fixture")


@pytest.fixture
def spanloom_capture(request: pytest.FixtureRequest) -> Iterator[Capture]:
    """Traces every library into memory, with the settings of the test's `spanloom` marker."""
    from spanloom.testing.capture import Capture

    marker = request.node.get_closest_marker("spanloom")
    with Capture(**(marker.kwargs if marker else {})) as capture:
        yield capture
