from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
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
