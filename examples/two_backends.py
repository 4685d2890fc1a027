"""One stream of spans to two backends, each in its own convention. It needs no key.

python examples/two_backends.py

The backends here are two files. For real ones, put an `OTLPSpanExporter(endpoint=...)` in each wrapper.
"""

from __future__ import annotations

from openai import OpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from scripted_server import scripted_server

import spanloom
from spanloom.export.file import FileSpanExporter


def main() -> None:
    provider = TracerProvider()
    for convention in ("genai", "openinference"):
        backend = FileSpanExporter(f"{convention}.jsonl")
        provider.add_span_processor(BatchSpanProcessor(spanloom.TranslatingSpanExporter(backend, convention)))
    spanloom.instrument(tracer_provider=provider, capture_content="SPAN_ONLY")

    with scripted_server() as server:
        client = OpenAI(base_url=server.base_url, api_key="unused")
        question = "What was EMEA revenue last quarter?"
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": question}])
    provider.shutdown()
    print("Wrote genai.jsonl and openinference.jsonl. Draw either with `spanloom show`.")


if __name__ == "__main__":
    main()
