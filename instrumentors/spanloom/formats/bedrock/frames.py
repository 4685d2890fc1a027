"""The binary frames of Bedrock's streams, as botocore has decoded them."""

from __future__ import annotations

from base64 import b64decode
from typing import Any

from spanloom.formats.members import obj
from spanloom_conventions.model.values import json_bytes, loads


def event_in(frame: Any) -> bytes:
    """The JSON of the event in a frame. Converse names the event in a header."""
    headers, payload = frame.headers, frame.payload
    if kind := headers.get(":exception-type") or headers.get(":error-code"):
        return json_bytes({"type": "error", "error": obj(loads(payload or b"{}")) | {"type": kind}})
    if b'"bytes"' in payload and "bytes" in (chunk := loads(payload)):
        return b64decode(chunk["bytes"])
    return b'{"%b":%b}' % (headers.get(":event-type", "").encode(), payload or b"{}")
