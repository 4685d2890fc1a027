"""The contracts of the default tests, on old releases and through aioboto3."""

import pytest

from tests.integrations.test_any_client import Httpx, Requests
from tests.support.bedrock_clients import BedrockContract, Boto
from tests.support.live_models import Contract, server  # noqa: F401


class Aioboto3(Boto):
    def session(self):
        import aioboto3

        session = aioboto3.Session()
        session.create_client = session.client
        return session


@pytest.mark.parametrize("client", [Boto(), Aioboto3(True)], ids=repr)
class TestBedrock(BedrockContract):
    pass


@pytest.mark.parametrize("client", [Httpx(), Httpx(True), Requests()], ids=repr)
class TestHandWritten(Contract):
    pass
