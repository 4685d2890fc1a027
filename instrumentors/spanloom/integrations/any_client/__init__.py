"""Any client that sends a known format through httpx, httpx2 or requests.

Every process imports this module and every request passes its tests, so it imports nothing of ours.
"""

from __future__ import annotations

from typing import Any

# A model's endpoint has one of these endings. `recognition` has the last word.
ENDINGS = (
    "/completions", "/responses", "/messages", "/embeddings", "/embed", "/rerank", "/chat", "/api/generate",
    ":generateContent", ":streamGenerateContent", ":embedContent", ":batchEmbedContents",
    "/converse", "/converse-stream", "/feature-extraction",
)  # fmt: skip


def _is_httpx_candidate(client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    request = args[0] if args else kwargs.get("request")
    return getattr(request, "method", None) == "POST" and request.url.path.endswith(ENDINGS)  # type: ignore[union-attr]


def _is_requests_candidate(session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    request = args[0] if args else kwargs.get("request")
    return getattr(request, "method", None) == "POST" and str(request.url).partition("?")[0].endswith(ENDINGS)  # type: ignore[union-attr]


_BEGIN = f"{__name__}.recognition:begin"
HTTPX, HTTPX2 = (
    [(f"{library}:{client}.send", _is_httpx_candidate, _BEGIN) for client in ("Client", "AsyncClient")]
    for library in ("httpx", "httpx2")
)
REQUESTS = [("requests:Session.send", _is_requests_candidate, _BEGIN)]
