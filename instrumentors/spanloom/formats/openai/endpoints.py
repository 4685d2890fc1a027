"""OpenAI's endpoints by their path, for every client that speaks its API. `*` stands for an id."""

from spanloom.formats.embeddings import EMBEDDINGS
from spanloom.formats.members import UNMETERED
from spanloom.formats.openai import media
from spanloom.formats.openai.chat import CHAT, COMPLETIONS
from spanloom.formats.openai.responses import COMPACT, RESPONSES, RESPONSES_FETCH

_BILLED_BUT_NOT_TRACED = (
    "/batches", "/decisions", "/videos", "/videos/edits", "/videos/extensions", "/videos/*/remix",
    "/threads/runs", "/threads/*/runs", "/threads/*/runs/*/submit_tool_outputs",
    "/agents/sessions", "/agents/sessions/*/events",
    "/realtime/calls", "/realtime/calls/*/accept", "/live/sessions", "/live/sessions/*/accept",
)  # fmt: skip

OPENAI_ENDPOINTS = {
    "/chat/completions": CHAT,
    "/completions": COMPLETIONS,
    "/embeddings": EMBEDDINGS,
    "/responses": RESPONSES,
    "/responses/compact": COMPACT,
    "/responses/*": RESPONSES_FETCH,
    "/responses/*/cancel": RESPONSES_FETCH,
    "/images/generations": media.IMAGES,
    "/images/edits": media.IMAGES,
    "/images/variations": media.IMAGES,
    "/audio/speech": media.SPEECH,
    "/audio/transcriptions": media.TRANSCRIPTION,
    "/audio/translations": media.TRANSCRIPTION,
    "/moderations": media.MODERATION,
    **dict.fromkeys(_BILLED_BUT_NOT_TRACED, UNMETERED),
}
