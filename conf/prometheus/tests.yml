# promtool test rules conf/prometheus/tests.yml
#
# Each scenario lists all that fires, so it also shows that nothing else does. Samples are a minute
# apart: 0+600x40 is a counter that gains 10 a second for 40 minutes.
rule_files: [rules.yml, alerts.yml]
group_eval_order: [evenkeel-pools, evenkeel-backends, evenkeel-page, evenkeel-ticket]

tests:
  - name: a healthy fleet, with a counter reset, a dead backend and an idle empty pool
    interval: 1m
    input_series:
      - &up {series: 'up{job="evenkeel", instance="a"}', values: 1x70}
      - {series: 'up{job="node", instance="a"}', values: 0x70}
      - &busy
        series: evenkeel_requests_total{job="evenkeel", instance="a", pool="app", code="200"}
        values: 0+5400x70
      - series: evenkeel_requests_total{job="evenkeel", instance="b", pool="app", code="404"}
        values: 0+600x20 600+600x49
      - {series: 'evenkeel_pool_backends{job="evenkeel", pool="app"}', values: 10x70}
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", pool="app"}', values: 9x70}
      - {series: 'evenkeel_pool_backends{job="evenkeel", pool="idle"}', values: 0x70}
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", pool="idle"}', values: 0x70}
      - {series: 'evenkeel_ralb_has_reports{job="evenkeel", pool="idle"}', values: 0x70}
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="idle", code="503"}', values: 7x70}
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="quiet", code="500"}', values: 0+1x70}
      - {series: 'evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel"}', values: 2592000x70}
      - {series: 'process_start_time_seconds{job="evenkeel"}', values: 0x50 3000x19}
    promql_expr_test:
      - {eval_time: 70m, expr: ALERTS, exp_samples: []}
      - eval_time: 22m
        expr: round(job_pool:evenkeel_requests:rate5m{pool="app"})
        exp_samples: [{labels: '{job="evenkeel", pool="app"}', value: 100}]
      - eval_time: 22m
        expr: 1 * job_pool:evenkeel_errors_per_request:ratio_rate5m
        exp_samples:
          - {labels: '{job="evenkeel", pool="app"}', value: 0}
          - {labels: '{job="evenkeel", pool="quiet"}', value: 1}

  - name: one gateway of three is a ticket, and two are a page
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="evenkeel", instance="b"}', values: 0x30}
      - {series: 'up{job="evenkeel", instance="c"}', values: 1x15 0x14}
    promql_expr_test:
      - eval_time: 9m
        expr: &firing count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelGatewayDown", severity="warning"}', value: 1}
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelGatewayDown", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelFleetDown", severity="critical"}', value: 1}

  - name: nothing is scraped
    interval: 1m
    input_series: [{series: 'up{job="node"}', values: 1x10}]
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelMetricsAbsent", severity="warning"}', value: 1}

  - name: gRPC server faults are errors, and count once where they are 5xx too
    interval: 1m
    input_series:
      - *up
      - *busy
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="app", code="503"}', values: 0+600x20}
      - {series: 'evenkeel_grpc_responses_total{job="evenkeel", pool="app", status="UNAVAILABLE"}', values: 0+600x20}
      - {series: 'evenkeel_grpc_responses_total{job="evenkeel", pool="app", status="NOT_FOUND"}', values: 0+5400x20}
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="canary", code="200"}', values: 0+600x20}
      - {series: 'evenkeel_grpc_responses_total{job="evenkeel", pool="canary", status="DATA_LOSS"}', values: 0+300x20}
      - {series: 'evenkeel_requests_total{job="evenkeel", code="404"}', values: 0+600x20}
      - {series: 'evenkeel_grpc_responses_total{job="evenkeel", status="UNIMPLEMENTED"}', values: 0+600x20}
    promql_expr_test:
      - eval_time: 10m
        expr: round(100 * job_pool:evenkeel_errors_per_request:ratio_rate5m)
        exp_samples:
          - {labels: '{job="evenkeel", pool="app"}', value: 10}
          - {labels: '{job="evenkeel", pool="canary"}', value: 50}
          - {labels: '{job="evenkeel"}', value: 0}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelErrorRatioHigh", severity="critical"}', value: 2}

  - name: a tenth of requests fail
    interval: 1m
    input_series:
      - *up
      - *busy
      - series: evenkeel_requests_total{job="evenkeel", instance="b", pool="app", code="502"}
        values: 0+600x20 12000x19
      - {series: 'evenkeel_backend_failures_total{job="evenkeel", pool="app", backend="10.0.0.1:80"}', values: 0+6x20}
      - {series: 'evenkeel_backend_responses_5xx_total{job="evenkeel", pool="app", backend="10.0.0.1:80"}', values: 0x20}
      - {series: 'evenkeel_backend_failures_total{job="evenkeel", pool="app", backend="10.0.0.2:80"}', values: 0x20}
      - {series: 'evenkeel_backend_responses_5xx_total{job="evenkeel", pool="app", backend="10.0.0.2:80"}', values: 0+594x20}
      - {series: 'evenkeel_backend_grpc_failures_total{job="evenkeel", pool="app", backend="10.0.0.1:80"}', values: 0+60x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: EvenkeelErrorRatioHigh
        exp_alerts:
          - exp_labels: {job: evenkeel, pool: app, severity: critical}
            exp_annotations:
              summary: Pool app answers 10% of requests with 5xx or a gRPC fault.
              description: The worst backend is 10.0.0.2:80. The status page gives the cause.
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      # The dashboard's failing backends include one that only answers with errors.
      - eval_time: 10m
        expr: round(60 * job_pool_backend:evenkeel_backend_errors:rate5m)
        exp_samples:
          - {labels: '{job="evenkeel", pool="app", backend="10.0.0.1:80"}', value: 66}
          - {labels: '{job="evenkeel", pool="app", backend="10.0.0.2:80"}', value: 594}
      - {eval_time: 26m, expr: *firing, exp_samples: []}

  - name: a pool is out at two gateways, which pages once
    interval: 1m
    input_series:
      - *up
      - *busy
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", instance="a", pool="app"}', values: 0x9}
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", instance="b", pool="app"}', values: 0x9}
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", instance="c", pool="app"}', values: 5x9}
      - {series: 'evenkeel_pool_panic{job="evenkeel", instance="a", pool="app"}', values: 1x9}
      - {series: 'evenkeel_pool_panic{job="evenkeel", instance="b", pool="app"}', values: 1x9}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelPoolHasNoBackends", severity="critical"}', value: 1}
          - {labels: '{alertname="EvenkeelPoolInPanic", severity="critical"}', value: 1}

  - name: a pool that limps pages nobody
    interval: 1m
    input_series:
      - *up
      - *busy
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="app", code="500"}', values: 0+120x40}
      - {series: 'evenkeel_retries_total{job="evenkeel", pool="app"}', values: 0+1200x40}
      - {series: 'evenkeel_pool_backends{job="evenkeel", pool="app"}', values: 10x40}
      - {series: 'evenkeel_pool_backends_up{job="evenkeel", pool="app"}', values: 6x40}
      - {series: 'evenkeel_ralb_has_reports{job="evenkeel", pool="app"}', values: 0x40}
      - {series: 'evenkeel_discovery_up{job="evenkeel", pool="app", type="dns"}', values: 0x40}
      - series: evenkeel_request_duration_seconds_bucket{job="evenkeel", pool="app", le="2.5"}
        values: 0+900x40
      - series: evenkeel_request_duration_seconds_bucket{job="evenkeel", pool="app", le="5"}
        values: 0+1000x40
      - series: evenkeel_request_duration_seconds_bucket{job="evenkeel", pool="app", le="+Inf"}
        values: 0+1000x40
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelDiscoveryFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelErrorRatioElevated", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelLatencyHigh", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelPoolDegraded", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelRalbHasNoReports", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelRetryRatioHigh", severity="warning"}', value: 1}

  - name: one hot backend is left to the balancer, and a hot pool is not
    interval: 1m
    input_series:
      - *up
      - series: evenkeel_backend_cpu_utilization{job="evenkeel", pool="app", backend="a"}
        values: 1x40
      - series: evenkeel_backend_cpu_utilization{job="evenkeel", pool="app", backend="b"}
        values: 0.5x20 0.9x19
      - series: evenkeel_backend_cpu_utilization{job="evenkeel", pool="app", backend="c"}
        values: 0.5x40
    promql_expr_test:
      - {eval_time: 20m, expr: ALERTS, exp_samples: []}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelPoolCpuHigh", severity="warning"}', value: 1}

  - name: a gateway in trouble
    interval: 1m
    input_series:
      - *up
      - {series: 'evenkeel_shed_connections_total{job="evenkeel"}', values: 0+600x20}
      - {series: 'evenkeel_access_log_dropped_lines_total{job="evenkeel"}', values: 0+1x20}
      - {series: 'evenkeel_last_reload_failed{job="evenkeel"}', values: 1x20}
      - {series: 'evenkeel_state_file_failing{job="evenkeel"}', values: 1x20}
      - {series: 'process_open_fds{job="evenkeel"}', values: 950x20}
      - {series: 'process_max_fds{job="evenkeel"}', values: 1024x20}
      - {series: 'process_start_time_seconds{job="evenkeel"}', values: 0+60x4 240x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelSheddingConnections", severity="critical"}', value: 1}
          - {labels: '{alertname="EvenkeelAccessLogDroppingLines", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelDescriptorsRunningOut", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelGatewayRestarting", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelReloadFailed", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelStateFileFailing", severity="warning"}', value: 1}

  - name: one gateway of three misses a roll-out, and catches up later
    interval: 1m
    input_series:
      - *up
      - {series: 'evenkeel_config_info{job="evenkeel", instance="a", hash="old"}', values: 1x5 stale}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="a", hash="new"}', values: _x6 1x40}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="b", hash="old"}', values: 1x9 stale}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="b", hash="new"}', values: _x10 1x36}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="c", hash="old"}', values: 1x34 stale}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="c", hash="new"}', values: _x35 1x11}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="d", zone="far", hash="own"}', values: 1x46}
      - {series: 'evenkeel_config_info{job="evenkeel-eu", instance="e", hash="own"}', values: 1x46}
    alert_rule_test:
      - eval_time: 30m
        alertname: EvenkeelConfigDiffers
        exp_alerts:
          - exp_labels: {job: evenkeel, instance: c, hash: old, severity: warning}
            exp_annotations:
              summary: c has the configuration old, which no majority of its fleet has.
              description: It has missed a roll-out, or a roll-out has stopped. Compare the output of `evenkeel config`.
    promql_expr_test:
      - {eval_time: 23m, expr: *firing, exp_samples: []}
      - {eval_time: 36m, expr: ALERTS, exp_samples: []}

  - name: two gateways disagree, so either may be the one that is behind
    interval: 1m
    input_series:
      - *up
      - {series: 'evenkeel_config_info{job="evenkeel", instance="a", hash="new"}', values: 1x20}
      - {series: 'evenkeel_config_info{job="evenkeel", instance="b", hash="old"}', values: 1x20}
    promql_expr_test:
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelConfigDiffers", severity="warning"}', value: 2}

  - name: a CA that keeps failing, and files that do not match
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x70}
      - {series: 'evenkeel_acme_failing{job="evenkeel", name="x"}', values: 1x70}
      - {series: 'evenkeel_acme_failing{job="evenkeel", name="y"}', values: 1x30 0x40}
      - {series: 'evenkeel_certificate_files_failing{job="evenkeel"}', values: 1x70}
    promql_expr_test:
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelAcmeFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelCertificateFilesFailing", severity="warning"}', value: 1}

  - name: a ticket secret that stays broken, and one that is repaired
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x15}
      - {series: 'evenkeel_ticket_secret_failing{job="evenkeel", instance="a"}', values: 1x15}
      - {series: 'evenkeel_ticket_secret_failing{job="evenkeel", instance="b"}', values: 1x5 0x10}
    promql_expr_test:
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelTicketSecretFailing", severity="warning"}', value: 1}

  - name: a controller that has lost a watch, and one that got it back
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x10}
      - {series: 'evenkeel_kubernetes_watch_failing{job="evenkeel", instance="a", kind="Secret"}', values: 1x10}
      - {series: 'evenkeel_kubernetes_watch_failing{job="evenkeel", instance="b", kind="Secret"}', values: 1x3 0x7}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelKubernetesWatchFailing", severity="warning"}', value: 1}

  - name: a key set that fails for long, and one that recovers
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x10}
      - {series: 'evenkeel_jwks_failing{job="evenkeel", source="x"}', values: 1x10}
      - {series: 'evenkeel_jwks_failing{job="evenkeel", source="y"}', values: 1x3 0x7}
    promql_expr_test:
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelJwksFailing", severity="warning"}', value: 1}

  - name: one store stays down, one restarts, and one gateway gets a flood of keys
    interval: 1m
    input_series:
      - {series: 'up{job="evenkeel"}', values: 1x20}
      - {series: 'evenkeel_store_failing{job="evenkeel", instance="a"}', values: 1x20}
      - {series: 'evenkeel_store_failing{job="evenkeel", instance="b"}', values: 0x15 1 0x3}
      - {series: 'evenkeel_store_fallbacks_total{job="evenkeel", instance="a", cause="failing"}', values: 0+6000x20}
      - {series: 'evenkeel_store_fallbacks_total{job="evenkeel", instance="b", cause="timeout"}', values: 0+30x20}
      - {series: 'evenkeel_store_fallbacks_total{job="evenkeel", instance="c", cause="overload"}', values: 0+6000x20}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelLimitsNotShared", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelStoreFailing", severity="warning"}', value: 1}

  - name: certificates with 10 days and 1 day left, the second renewed at only one gateway
    interval: 1m
    input_series:
      - *up
      - series: evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel", instance="a", name="x"}
        values: 864000x70
      - series: evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel", instance="a", name="y"}
        values: 86400x70
      - series: evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel", instance="b", name="y"}
        values: 7776000x70
    promql_expr_test:
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelCertificateAboutToExpire", severity="critical"}', value: 1}
          - {labels: '{alertname="EvenkeelCertificateExpiring", severity="warning"}', value: 2}

  - name: short-lived certificates from ACME, one of which cannot be renewed
    interval: 1m
    input_series:
      - *up
      - series: evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel", instance="a", certificate="acme", name="x"}
        values: 345600x70
      - series: evenkeel_certificate_expiry_timestamp_seconds{job="evenkeel", instance="a", certificate="acme", name="y"}
        values: 345600x70
      - {series: 'evenkeel_acme_failing{job="evenkeel", instance="a", name="x"}', values: 0x70}
      - {series: 'evenkeel_acme_failing{job="evenkeel", instance="a", name="y"}', values: 1x70}
    promql_expr_test:
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelAcmeFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="EvenkeelCertificateExpiring", severity="warning"}', value: 1}

  - name: new clients wait at max_connections
    interval: 1m
    input_series:
      - *up
      - {series: 'evenkeel_waiting_listeners{job="evenkeel", instance="a"}', values: 1x10}
    promql_expr_test:
      - eval_time: 8m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelSheddingConnections", severity="critical"}', value: 1}

  - name: a tenth of clients give up
    interval: 1m
    input_series:
      - *up
      - *busy
      - {series: 'evenkeel_requests_total{job="evenkeel", pool="app", code="499"}', values: 0+600x20}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelClientsGivingUp", severity="critical"}', value: 1}

  - name: one TCP pool keeps failing, and a quiet one fails a single connection
    interval: 1m
    input_series:
      - *up
      - {series: 'evenkeel_tcp_connections_total{job="evenkeel", pool="db", result="connected"}', values: 0+50x20}
      - {series: 'evenkeel_tcp_connections_total{job="evenkeel", pool="db", result="failed"}', values: 0+10x20}
      - {series: 'evenkeel_tcp_connections_total{job="evenkeel", pool="quiet", result="connected"}', values: 3x20}
      - {series: 'evenkeel_tcp_connections_total{job="evenkeel", pool="quiet", result="failed"}', values: 0x10 1x9}
    promql_expr_test:
      - eval_time: 14m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EvenkeelTcpConnectionsFailing", severity="critical"}', value: 1}

  - name: a canary is rolled back, and then reset
    interval: 1m
    input_series:
      - *up
      - series: evenkeel_route_rollback_value{job="evenkeel", instance="a", route="shop", pool="canary", measure="error_ratio"}
        values: 0.34286x4 stale
      - series: evenkeel_route_rollback_baseline{job="evenkeel", instance="a", route="shop", pool="canary", measure="error_ratio"}
        values: 0.01048x4 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: EvenkeelRolledBack
        exp_alerts:
          - exp_labels: {job: evenkeel, route: shop, pool: canary, measure: error_ratio, severity: warning}
            exp_annotations:
              summary: Pool canary was rolled back on route shop.
              description: >-
                Its error_ratio was 0.343, against 0.0105 for the pool that took over.
                After a fix, run `evenkeel split shop --reset`.
    promql_expr_test:
      - {eval_time: 7m, expr: ALERTS, exp_samples: []}
