"""Amazon Bedrock through botocore and aiobotocore.

Every call of S3 and the other services passes these tests, so this module imports nothing of ours.
"""

from __future__ import annotations

from typing import Any

_SERVICES = ("bedrock-runtime", "bedrock-agent-runtime")


def _is_bedrock_call(client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return client.meta.service_model.service_name in _SERVICES


def _is_bedrock_try(endpoint: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return len(args) > 1 and args[1].service_model.service_name in _SERVICES


BOTOCORE, AIOBOTOCORE = (
    [
        (f"{library}.client:{prefix}BaseClient._make_api_call", _is_bedrock_call, f"{__name__}.calls:begin"),
        (
            f"{library}.endpoint:{prefix}Endpoint._get_response",
            _is_bedrock_try,
            f"{__name__}.calls:begin_try",
        ),
    ]
    for library, prefix in (("botocore", ""), ("aiobotocore", "Aio"))
)
