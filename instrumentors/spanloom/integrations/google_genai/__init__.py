"""Google's GenAI SDK, for the Gemini API and Vertex AI."""

from spanloom.integrations.google_genai import functions, transport

HOOKS = [*transport.HOOKS, *functions.HOOKS]
