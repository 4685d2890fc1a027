# First tier: applications send here. All spans of a trace go on to the same sampler.
# For otelcol-contrib 0.153 or later. Written from the Collector's documentation, and not run.
# docs/sampling.md lists the variables.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-localhost}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-localhost}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  load_balancing:
    routing_key: traceID
    protocol:
      otlp:
        tls:
          # Only for a network that you trust.
          insecure: true
    resolver:
      dns:
        # One address for each sampler, as a headless Kubernetes service gives.
        hostname: ${env:SAMPLERS_HOSTNAME}
  otlp_grpc/apm:
    endpoint: ${env:APM_ENDPOINT}
    headers:
      authorization: ${env:APM_AUTHORIZATION}
  otlp_http/llm:
    endpoint: ${env:LLM_BACKEND_ENDPOINT}
    headers:
      authorization: ${env:LLM_BACKEND_AUTHORIZATION}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    # Metrics are not sampled, so they count every call.
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/apm]
    # Events are log records, and can hold content. Use the APM if the LLM backend takes no logs.
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/llm]
