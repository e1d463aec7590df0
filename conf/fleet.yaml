# yaml-language-server: $schema=evenkeel.schema.json
# Two services behind one listener, with health checks, live membership and metrics.
version: 1

admin:
  address: 127.0.0.1:9901

listeners:
  - address: 127.0.0.1:8080

routes:
  - {host: api.example.com, pool: api}
  - {path: /api, pool: api}
  - {pool: web}

x-checked: &checked
  health_check: {path: /healthz, interval: 2s}
  slow_start: 30s

pools:
  api:
    <<: *checked
    # The backends answer with `endpoint-load-metrics: TEXT cpu_utilization=0.42`.
    algorithm: ralb
    discovery:
      - {type: file, path: backends/api.yaml}
  web:
    <<: *checked
    algorithm: vnswrr
    backends:
      - {address: 127.0.0.1:9011, weight: 5}
      - {address: 127.0.0.1:9012, max_conns: 100}
