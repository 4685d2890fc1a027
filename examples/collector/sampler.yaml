# Second tier: keeps incidents, scores and a tenth of the rest, and sends them to both backends.
# For otelcol-contrib 0.153 or later. Written from the Collector's documentation, and not run.
# docs/sampling.md lists the variables.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-localhost}:4317

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20
  tail_sampling:
    # Counted from a trace's first span. The root, which has the keep reasons, arrives last,
    # so this must be longer than the slowest turn.
    decision_wait: 120s
    # At least decision_wait times the new traces that one sampler gets each second.
    num_traces: 100000
    decision_cache:
      # Late spans of a kept trace are kept.
      sampled_cache_size: 500000
    policies:
      # The attribute is a list, which the string_attribute policy is not for.
      - name: keep-reasons
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - 'span.attributes["app.keep_reasons"] != nil'
      - name: errors
        type: status_code
        status_code:
          status_codes: [ERROR]
      # A turn that is still running at the decision has no root yet to say that it is slow.
      - name: slow
        type: latency
        latency:
          threshold_ms: 30000
      - name: scores
        type: ottl_condition
        ottl_condition:
          error_mode: ignore
          span:
            - 'span.attributes["app.evaluation.source"] != nil'
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: 10
  batch:
    # A Spanloom span is at most 256 KB, so a batch stays within the usual 4 MB.
    send_batch_size: 15
    send_batch_max_size: 15

exporters:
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
      processors: [memory_limiter, tail_sampling, batch]
      exporters: [otlp_grpc/apm, otlp_http/llm]
