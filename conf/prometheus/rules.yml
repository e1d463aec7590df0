# Sums over each fleet's gateways, for the alerts and the dashboard.
groups:
  - name: evenkeel-pools
    rules:
      - record: job_pool_code:evenkeel_requests:rate5m
        expr: sum by (job, pool, code) (rate(evenkeel_requests_total[5m]))

      - record: job_pool:evenkeel_requests:rate5m
        expr: sum by (job, pool) (job_pool_code:evenkeel_requests:rate5m)

      - record: job_pool_status:evenkeel_grpc_responses:rate5m
        expr: sum by (job, pool, status) (rate(evenkeel_grpc_responses_total[5m]))

      # Server faults. A call that no route takes is UNIMPLEMENTED too, but is the client's mistake.
      - record: job_pool:evenkeel_grpc_faults:rate5m
        expr: |
          sum by (job, pool) (job_pool_status:evenkeel_grpc_responses:rate5m{
            pool!="", status=~"UNKNOWN|DEADLINE_EXCEEDED|UNIMPLEMENTED|INTERNAL|UNAVAILABLE|DATA_LOSS"
          })
          or 0 * job_pool:evenkeel_requests:rate5m

      # A status has no series until it is first sent, so "no errors" has to be made a 0.
      # A gRPC call that the gateway fails is both a 5xx and a fault, so this takes the larger of the
      # two and not their sum.
      - record: job_pool:evenkeel_errors_per_request:ratio_rate5m
        expr: |
          (
            sum by (job, pool) (job_pool_code:evenkeel_requests:rate5m{code=~"5.."})
              >= job_pool:evenkeel_grpc_faults:rate5m
            or job_pool:evenkeel_grpc_faults:rate5m
          )
          / (job_pool:evenkeel_requests:rate5m > 0)

      # 499 is a client that left before its answer.
      - record: job_pool:evenkeel_abandoned_per_request:ratio_rate5m
        expr: |
          (
            sum by (job, pool) (job_pool_code:evenkeel_requests:rate5m{code="499"})
            or 0 * job_pool:evenkeel_requests:rate5m
          )
          / (job_pool:evenkeel_requests:rate5m > 0)

      - record: job_pool:evenkeel_retries_per_request:ratio_rate5m
        expr: |
          sum by (job, pool) (rate(evenkeel_retries_total[5m]))
          / (job_pool:evenkeel_requests:rate5m > 0)

      - record: job_pool_le:evenkeel_request_duration_seconds_bucket:rate5m
        expr: sum by (job, pool, le) (rate(evenkeel_request_duration_seconds_bucket[5m]))

      # Each gateway judges health for itself. This is the view of the one that sees the fewest up.
      - record: job_pool:evenkeel_pool_backends_up:min_ratio
        expr: min by (job, pool) (evenkeel_pool_backends_up / clamp_min(evenkeel_pool_backends, 1))

  # These read a series for each backend at each gateway, so they have a group of their own, where
  # they cannot delay the rest. All but the first and last need `metrics.per_backend: all`.
  - name: evenkeel-backends
    rules:
      - record: job_pool_backend:evenkeel_backend_requests:rate5m
        expr: sum by (job, pool, backend) (rate(evenkeel_backend_requests_total[5m]))

      # Failed attempts, 5xx answers and failed gRPC calls. Only backends that have some get a series, which
      # keeps it small. The gRPC counter may be absent, so it gets a label of its own and is summed in.
      - record: job_pool_backend:evenkeel_backend_errors:rate5m
        expr: |
          sum by (job, pool, backend) (
            (rate(evenkeel_backend_failures_total[5m]) + rate(evenkeel_backend_responses_5xx_total[5m])) > 0
            or label_replace(rate(evenkeel_backend_grpc_failures_total[5m]) > 0, "kind", "grpc", "", "")
          )

      # The backend with the most of those, for an alert to name.
      - record: job_pool_backend:evenkeel_backend_errors:top_rate5m
        expr: topk by (job, pool) (1, job_pool_backend:evenkeel_backend_errors:rate5m)

      - record: job_pool_backend:evenkeel_backend_response_seconds:mean5m
        expr: |
          sum by (job, pool, backend) (rate(evenkeel_backend_response_seconds_sum[5m]))
          / (sum by (job, pool, backend) (rate(evenkeel_backend_response_seconds_count[5m])) > 0)

      - record: job_pool_backend:evenkeel_backend_cpu_utilization:avg
        expr: avg by (job, pool, backend) (evenkeel_backend_cpu_utilization)

      - record: job_pool:evenkeel_backend_cpu_utilization:quantile
        expr: quantile by (job, pool) (0.05, job_pool_backend:evenkeel_backend_cpu_utilization:avg)
        labels: {quantile: "0.05"}

      - record: job_pool:evenkeel_backend_cpu_utilization:quantile
        expr: quantile by (job, pool) (0.5, job_pool_backend:evenkeel_backend_cpu_utilization:avg)
        labels: {quantile: "0.5"}

      - record: job_pool:evenkeel_backend_cpu_utilization:quantile
        expr: quantile by (job, pool) (0.95, job_pool_backend:evenkeel_backend_cpu_utilization:avg)
        labels: {quantile: "0.95"}

      - record: job_pool:evenkeel_backend_cpu_utilization:quantile
        expr: max by (job, pool) (job_pool_backend:evenkeel_backend_cpu_utilization:avg)
        labels: {quantile: "1"}

      # How many gateways keep the backend out of rotation; no series if none does.
      - record: job_pool_backend:evenkeel_backend_out:count
        expr: count by (job, pool, backend) (evenkeel_backend_up == 0)
