import inspect
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter as HttpLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import spanloom


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, context):
        scopes = [scope for each in request.resource_spans for scope in each.scope_spans]
        self.batches.append([span.name for scope in scopes for span in scope.spans])
        return trace_service_pb2.ExportTraceServiceResponse()


def test_large_spans_all_reach_a_server_with_grpcs_default_limit(telemetry):
    telemetry.instrument(capture_content=True)
    for number in range(50):
        with spanloom.step(str(number), output="слово " * 30_000):
            pass
    receiver, server = Receiver(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    exporter = OTLPSpanExporter(
        f"127.0.0.1:{port}", insecure=True, channel_options=(("grpc.enable_http_proxy", 0),)
    )
    try:
        assert exporter.export(telemetry.spans).name == "SUCCESS"
    finally:
        exporter.shutdown()
        server.stop(0).wait()
    assert len(receiver.batches) == 3
    assert [name for batch in receiver.batches for name in batch] == [span.name for span in telemetry.spans]


@pytest.mark.parametrize("signal", ["spans", "logs"])
@pytest.mark.parametrize("own_limit", [None, 1_000_000])
def test_large_batches_all_reach_an_http_server_with_a_limit(telemetry, monkeypatch, signal, own_limit):
    if own_limit and "max_request_size" not in inspect.signature(HttpSpanExporter).parameters:
        pytest.skip("this exporter has no limit of its own")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    telemetry.instrument(capture_content=True)
    for number in range(30):
        with spanloom.step(str(number), output="слово " * 30_000):
            telemetry.logger_provider.get_logger("app").emit(body="слово " * 20_000)
    exporter_type, request_type, items = {
        "spans": (HttpSpanExporter, trace_service_pb2.ExportTraceServiceRequest, telemetry.spans),
        "logs": (HttpLogExporter, ExportLogsServiceRequest, telemetry.log_exporter.get_finished_logs()),
    }[signal]
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if fits := len(body) <= 4 * 2**20:
                received.append(str(request_type.FromString(body)).count(" span_id: "))
            self.send_response(200 if fits else 413)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        options = {"max_request_size": own_limit} if own_limit else {}
        try:
            result = exporter_type(f"http://127.0.0.1:{server.server_port}", **options).export(items)
        finally:
            server.shutdown()
    assert result.name == "SUCCESS"
    assert len(received) > 1 and sum(received) == 30
