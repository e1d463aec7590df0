# `critical` means that clients are failing, or soon will: page. `warning` can wait: open a ticket.
# No alert is about one backend, since the gateway routes around those. Ratios count only from one
# request a second, below which a single failure would set them off. Needs rules.yml.
groups:
  - name: evenkeel-page
    rules:
      - alert: EvenkeelFleetDown
        expr: avg by (job) (up{job=~"evenkeel.*"}) <= 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Half or more of the gateways of {{ $labels.job }} cannot be scraped.
          description: Check that they run, and that Prometheus can reach their metrics listeners.

      - alert: EvenkeelPoolHasNoBackends
        expr: |
          count by (job, pool) (evenkeel_pool_backends_up == 0)
          and on (job, pool) job_pool:evenkeel_requests:rate5m > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has requests and no backend up, at {{ $value }} gateway(s).
          description: "`evenkeel status POOL` gives each backend's state and the reason for it."

      - alert: EvenkeelPoolInPanic
        expr: count by (job, pool) (evenkeel_pool_panic == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} is below its panic threshold, at {{ $value }} gateway(s).
          description: Unhealthy backends are getting requests. `evenkeel status POOL` says why they fail.

      - alert: EvenkeelErrorRatioHigh
        expr: |
          job_pool:evenkeel_errors_per_request:ratio_rate5m > 0.05
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} answers {{ $value | humanizePercentage }} of requests with 5xx or a gRPC fault.
          description: >-
            {{ with printf "job_pool_backend:evenkeel_backend_errors:top_rate5m{job=%q,pool=%q}" $labels.job $labels.pool | query }}The
            worst backend is {{ . | first | label "backend" }}. {{ end }}The status page gives the cause.

      - alert: EvenkeelTcpConnectionsFailing
        expr: |
          sum by (job, pool) (rate(evenkeel_tcp_connections_total{result="failed"}[5m]))
          / sum by (job, pool) (rate(evenkeel_tcp_connections_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has no backend for {{ $value | humanizePercentage }} of TCP connections.
          description: Its backends are down, unreachable or at max_conns. The access log gives each connection's cause.

      - alert: EvenkeelClientsGivingUp
        expr: |
          job_pool:evenkeel_abandoned_per_request:ratio_rate5m > 0.05
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Clients of pool {{ $labels.pool }} give up on {{ $value | humanizePercentage }} of requests.
          description: Backends hang or are too slow. The status page names the worst. Exempt pools of long polls.

      - alert: EvenkeelSheddingConnections
        expr: |
          rate(evenkeel_shed_connections_total[4m]) > 1
          or avg_over_time(evenkeel_waiting_listeners[2m]) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is closing client connections, or keeping new ones waiting."
          description: It is at `server.max_connections`. Raise that and the descriptor limit, or add gateways.

      - alert: EvenkeelCertificateAboutToExpire
        expr: min by (job, name) (evenkeel_certificate_expiry_timestamp_seconds) - time() < 2 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The certificate for {{ $labels.name }} has less than 2 days left.
          description: Replace its files, or see on the status page why ACME fails.

  - name: evenkeel-ticket
    rules:
      - alert: EvenkeelMetricsAbsent
        expr: absent(up{job=~"evenkeel.*"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no gateway to scrape, so no other alert can fire.
          description: Check its service discovery, and that the job's name starts with "evenkeel".

      - alert: EvenkeelGatewayDown
        expr: up{job=~"evenkeel.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that it runs. If its scrapes time out, set `metrics.per_backend` to basic.

      - alert: EvenkeelGatewayRestarting
        expr: changes(process_start_time_seconds{job=~"evenkeel.*"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in 30 minutes."
          description: Upgrades count too. Otherwise, look for the cause in its log and the kernel's.

      - alert: EvenkeelErrorRatioElevated
        expr: |
          job_pool:evenkeel_errors_per_request:ratio_rate5m > 0.01
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has answered over 1% of requests with 5xx or a gRPC fault for 30 minutes.
          description: The dashboard's failing backends show whether a few of them are the cause.

      - alert: EvenkeelRetryRatioHigh
        expr: |
          job_pool:evenkeel_retries_per_request:ratio_rate5m > 0.1
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} retries {{ $value | humanizePercentage }} of requests.
          description: Retries are hiding failures. The log gives the backend and cause of failed attempts.

      - alert: EvenkeelLatencyHigh
        expr: |
          histogram_quantile(0.95, job_pool_le:evenkeel_request_duration_seconds_bucket:rate5m) > 2.5
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} takes over 2.5 s for more than 5% of requests.
          description: Look for slow backends. Streams and WebSockets count whole, so exempt their pools.

      - alert: EvenkeelPoolDegraded
        expr: |
          job_pool:evenkeel_pool_backends_up:min_ratio < 0.75
          and on (job, pool) evenkeel_pool_backends > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has only {{ $value | humanizePercentage }} of its backends up.
          description: Drained and `down` backends count as not up. `evenkeel status POOL` gives the reasons.

      - alert: EvenkeelPoolCpuHigh
        expr: job_pool:evenkeel_backend_cpu_utilization:quantile{quantile="0.5"} > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The median backend of pool {{ $labels.pool }} uses {{ $value | humanizePercentage }} of its CPU.
          description: Balancing cannot help when most backends are busy. Add capacity.

      - alert: EvenkeelRalbHasNoReports
        expr: |
          count by (job, pool) (evenkeel_ralb_has_reports == 0)
          and on (job, pool) job_pool:evenkeel_requests:rate5m >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} runs RALB without CPU reports, at {{ $value }} gateway(s).
          description: See evenkeel_malformed_load_reports_total and evenkeel_failed_load_polls_total.

      - alert: EvenkeelDiscoveryFailing
        expr: count by (job, pool, source, type) (evenkeel_discovery_up == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is on the last good answer of its {{ $labels.type }} source.
          description: New backends get no requests, and old ones still do. `evenkeel status POOL` has the error.

      - alert: EvenkeelReloadFailed
        expr: evenkeel_last_reload_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its last reload, and may not start with that file."
          description: The log has the reason. Fix the file until `evenkeel check` passes, then reload.

      - alert: EvenkeelRolledBack
        expr: max by (job, route, pool, measure) (evenkeel_route_rollback_value)
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} was rolled back on route {{ $labels.route }}.
          description: >-
            Its {{ $labels.measure }} was {{ printf "%.3g" $value }}, against
            {{ with printf "max(evenkeel_route_rollback_baseline{job=%q,route=%q,pool=%q,measure=%q})" $labels.job $labels.route $labels.pool $labels.measure | query }}{{ . | first | value | printf "%.3g" }}{{ end }}
            for the pool that took over. After a fix, run `evenkeel split {{ $labels.route }} --reset`.

      # Gateways whose settings differ on purpose need jobs of their own, or a `zone` label on their targets.
      - alert: EvenkeelConfigDiffers
        expr: |
          evenkeel_config_info and on (job, zone, hash) (
            2 * count by (job, zone, hash) (evenkeel_config_info)
            <= on (job, zone) group_left count by (job, zone) (evenkeel_config_info)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the configuration {{ $labels.hash }}, which no majority of its fleet has."
          description: It has missed a roll-out, or a roll-out has stopped. Compare the output of `evenkeel config`.

      - alert: EvenkeelStateFileFailing
        expr: evenkeel_state_file_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} would lose its drains and weights at a restart."
          description: "`server.state_file` cannot be loaded or saved. The log has the reason."

      - alert: EvenkeelCertificateExpiring
        # A short-lived certificate from ACME never has 14 days left.
        expr: |
          min by (job, name) (
            evenkeel_certificate_expiry_timestamp_seconds{certificate!="acme"}
            or evenkeel_certificate_expiry_timestamp_seconds and on (job, instance, name) evenkeel_acme_failing == 1
          ) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate for {{ $labels.name }} has less than 14 days left.
          description: Replace its files, or see on the status page why ACME fails.

      - alert: EvenkeelAcmeFailing
        expr: max by (job, name) (evenkeel_acme_failing) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The CA issues no certificate for {{ $labels.name }}.
          description: Any old one still serves. The status page and the log have the cause.

      - alert: EvenkeelCertificateFilesFailing
        expr: sum by (job, instance) (evenkeel_certificate_files_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate's files on {{ $labels.instance }} have changed, and cannot be used.
          description: The old one still serves, but a reload or a restart would fail.

      - alert: EvenkeelTicketSecretFailing
        expr: max by (job, instance) (evenkeel_ticket_secret_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ticket secret's file on {{ $labels.instance }} has changed, and cannot be used.
          description: The old secret stays in use, but a reload or a restart would fail.

      - alert: EvenkeelKubernetesWatchFailing
        expr: max by (job, instance) (evenkeel_kubernetes_watch_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller on {{ $labels.instance }} cannot follow the Kubernetes API.
          description: The last state serves, but no change is taken up. The log has the cause.

      - alert: EvenkeelJwksFailing
        expr: max by (job, source) (evenkeel_jwks_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The keys of `jwt` cannot be read from {{ $labels.source }}.
          description: Any old keys still serve, but new keys and restarted gateways fail. The status page and the log have the cause.

      - alert: EvenkeelStoreFailing
        expr: avg_over_time(evenkeel_store_failing[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, so it counts shared limits alone."
          description: A key can get its limit from each gateway. The status page and the log have the cause.

      - alert: EvenkeelLimitsNotShared
        expr: rate(evenkeel_store_fallbacks_total{cause!="failing"}[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} judges {{ $value | humanize }} requests a second without its store ({{ $labels.cause }})."
          description: "`timeout` means that answers take longer than `server.store.timeout`. `overload` means that more keys come than a gateway may send to the store."

      - alert: EvenkeelDescriptorsRunningOut
        expr: process_open_fds{job=~"evenkeel.*"} / process_max_fds > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
          description: Raise the hard limit on open files, or lower `server.max_idle_upstream_connections`.

      - alert: EvenkeelAccessLogDroppingLines
        expr: rate(evenkeel_access_log_dropped_lines_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing lines of its access log."
          description: Its disk is full or slow, or nothing reads its standard output.
