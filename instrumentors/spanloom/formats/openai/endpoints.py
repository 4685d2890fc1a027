"""OpenAI's endpoints by their path, for every client that speaks its API."""

from spanloom.formats.openai.chat import CHAT, COMPLETIONS
from spanloom.formats.openai.embeddings import EMBEDDINGS
from spanloom.formats.openai.responses import RESPONSES

OPENAI_ENDPOINTS = {
    "/chat/completions": CHAT,
    "/completions": COMPLETIONS,
    "/responses": RESPONSES,
    "/embeddings": EMBEDDINGS,
}
