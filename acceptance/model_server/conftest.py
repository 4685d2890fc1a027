from tests.conftest import contained_errors, telemetry  # noqa: F401 - fixtures
