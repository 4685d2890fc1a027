"""Bedrock through botocore. The async clients are in tests/stack/clients."""

import pytest

from tests.support.bedrock_clients import BedrockContract, Boto
from tests.support.live_models import server  # noqa: F401


@pytest.mark.parametrize("client", [Boto()], ids=repr)
class TestBotocore(BedrockContract):
    pass
