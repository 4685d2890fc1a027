import pytest

from acceptance.backends.serving import free_port, program, running


@pytest.fixture(scope="session")
def phoenix_url(tmp_path_factory):
    port, directory = free_port(), tmp_path_factory.mktemp("phoenix")
    url = f"http://127.0.0.1:{port}"
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_GRPC_PORT": str(free_port()),
        "PHOENIX_WORKING_DIR": str(directory),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    with running([program("phoenix"), "serve"], f"{url}/healthz", directory, **settings):
        yield url
