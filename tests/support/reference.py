"""Runs an example as a user would, and checks that it gives the reference trace."""

import os
import subprocess
import sys
import sysconfig
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from examples import company
from examples.scripted_server import ANSWER, scripted_server

EXAMPLES = Path(company.__file__).parent
LAUNCHER = Path(sysconfig.get_path("scripts"), "opentelemetry-instrument")

# Tools run in parallel, so `tree` puts each run of them in the order of their names.
TREE = [
    "invoke_agent enterprise-assistant",
    "  chat gpt-4o-mini",
    "  execute_tool create_ticket",
    "  execute_tool run_sql",
    "    SELECT fct_revenue",
    "  execute_tool search_docs",
    "    chat gpt-4o-mini",
    "    retrieval finance-docs",
    "      embeddings text-embedding-3-small",
    "    rerank word-overlap",
    "  chat gpt-4o-mini",
]
BEST_DOCUMENTS = ["plan-variance-policy", "revenue-definition"]
_TOKEN_KEYS = {
    "genai": ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    "openinference": ("llm.token_count.prompt", "llm.token_count.completion"),
}
_PREFIXES = {
    "genai": ("gen_ai.",),
    "openinference": ("openinference.", "llm.", "retrieval.", "reranker.", "embedding.", "tool.", "session."),
}


class Span(NamedTuple):
    name: str
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start: int
    attributes: dict
    is_error: bool


class Run(NamedTuple):
    process: subprocess.CompletedProcess
    spans: list
    exported: bytes
    tokens: tuple  # input and output, as the server reported them

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def tree(self, span, depth=0):
        children = [child for child in self.spans if child.parent_id == span.span_id]
        tools = iter(sorted(filter(_is_tool, children), key=lambda tool: tool.name))
        ordered = [next(tools) if _is_tool(child) else child for child in children]
        return [
            "  " * depth + span.name,
            *(line for child in ordered for line in self.tree(child, depth + 1)),
        ]


def _is_tool(span):
    return span.name.startswith("execute_tool")


@contextmanager
def otlp_receiver():
    """Yields its URL, and the list that the bodies of OTLP/HTTP requests arrive in."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # as a Collector does, it keeps connections open

        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


def decode(bodies):
    spans = [
        Span(
            span.name,
            span.trace_id,
            span.span_id,
            span.parent_span_id,
            span.start_time_unix_nano,
            {item.key: _value(item.value) for item in span.attributes},
            span.status.code == span.status.STATUS_CODE_ERROR,
        )
        for body in bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    return sorted(spans, key=lambda span: span.start)


def launch(example, *arguments, convention="genai"):
    """Run `examples/{example}.py` under `opentelemetry-instrument`, exporting over OTLP/HTTP."""
    with scripted_server() as server, otlp_receiver() as (endpoint, bodies):
        flags = {
            "traces_exporter": "otlp",
            "exporter_otlp_protocol": "http/protobuf",
            "metrics_exporter": "none",
            "logs_exporter": "none",
            "exporter_otlp_endpoint": endpoint,
            "spanloom_convention": convention,
        }
        command = [LAUNCHER, *(f"--{name}={value}" for name, value in flags.items())]
        command += [sys.executable, EXAMPLES / f"{example}.py", *arguments]
        environment = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), server.base_url)
        environment |= {"OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
        process = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=180
        )
    return Run(process, decode(bodies), b"".join(bodies), (server.input_tokens, server.output_tokens))


def embeddings_name(convention):
    """The first word of an embedding span's name. OpenInference requires a name of its own."""
    return "CreateEmbeddings" if convention == "openinference" else "embeddings"


def assert_reference_trace(run, convention):
    """What every framework's example must give. Returns the root span."""
    assert (run.process.returncode, run.process.stderr) == (0, ""), run.process.stderr
    assert run.process.stdout.strip() == ANSWER, run.process.stdout
    (root,) = run.named("invoke_agent")
    turn = [span for span in run.spans if span.trace_id == root.trace_id]
    assert not root.parent_id
    in_genai = "embeddings text-embedding-3-small"
    embeddings = "CreateEmbeddings" if convention == "openinference" else in_genai
    assert run.tree(root) == [line.replace(in_genai, embeddings) for line in TREE], "\n".join(run.tree(root))
    assert len(turn) == len(TREE)
    assert not [span.name for span in run.spans if span.is_error]
    # The only other trace is the indexing at start-up.
    assert [span.name for span in run.spans if span not in turn] == [embeddings]

    models = run.named(("chat", embeddings))
    for dialect, keys in _TOKEN_KEYS.items():
        written = {key for span in run.spans for key in span.attributes if key.startswith(_PREFIXES[dialect])}
        if convention not in (dialect, "both"):
            assert not written
            continue
        assert tuple(sum(span.attributes.get(key, 0) for span in models) for key in keys) == run.tokens

    facts = {span.name.split()[0]: span.attributes for span in turn}
    assert (root.attributes["app.llm_calls"], root.attributes["app.tool_calls"]) == (3, 3)
    assert root.attributes["app.outcome"] == "success"
    assert root.attributes["app.cost_usd"] > 0
    assert root.attributes["app.ttft_ms"] > 0
    assert facts["retrieval"]["app.retrieval.returned"] == company.TOP_K
    assert 0 < facts["retrieval"]["app.retrieval.top_score"] <= 1
    assert len(facts["rerank"]["app.rerank.input_doc_ids"]) == company.TOP_K
    assert facts["rerank"]["app.rerank.output_doc_ids"] == BEST_DOCUMENTS
    assert facts["rerank"]["app.rerank.output_scores"] == [1.0, 0.6]
    assert facts["SELECT"]["db.query.text"].endswith("WHERE region = ? AND quarter = ?")
    for content in (b"EMEA", b"below plan", b"4200000", b"FIN-"):
        assert content not in run.exported
    return root
