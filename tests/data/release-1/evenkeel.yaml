# Every key of the first release, each with a value other than its default. Never edit this file.
version: 1
server:
  threads: 3
  drain_timeout: 11s
  max_idle_upstream_connections: 1200
  max_connections: 1300
  max_header_size: 16KiB
  client_timeouts: {head: 12s, idle: 13s, read: 14s, write: 15s}
  trusted_proxies: [10.0.0.0/8]
  state_file: state.json
  dns_servers: [127.0.0.1:5353]
admin: {address: 127.0.0.1:9901, token_file: admin.token}
metrics: {address: 127.0.0.1:9902, per_backend: basic}
access_log: {path: access.log, format: combined, query: true}
listeners:
  - {address: 127.0.0.1:8080, h2c: true, proxy_protocol: true}
  - address: 127.0.0.1:8443
    tls: {certificates: [{cert: site.pem, key: site.key}]}
routes:
  - host: "*.example.com"
    path: /v1/
    pool: app
    strip_prefix: true
    request_headers: {set: {X-Team: shop}, remove: [X-Debug]}
    response_headers: {set: {X-Frame-Options: DENY}, remove: [Server]}
    max_body_size: 2m
    rate_limit: {per_second: 2.5, burst: 9}
    compression: true
  - host: secure.example.com
    pool: found
    redirect: {to: https, port: 8443, status: 307}
  - host: old.example.com
    redirect: https://www.example.com
pools:
  app:
    algorithm: ralb
    backends:
      - {address: 127.0.0.1:9001, weight: 4, max_conns: 50, backup: true, down: true}
      - "[::1]:9002"
      - app.example.com:9003
      - unix:/run/app.sock
    health_check:
      type: http
      path: /ready
      host: check.example.com
      port: 9100
      plain: true
      statuses: [200, 300-302]
      interval: 21s
      timeout: 4s
      rise: 5
      fall: 6
      max_per_second: 70
    passive_health: {max_fails: 7, fail_timeout: 22s, max_ejected_percent: 30, statuses: [503]}
    panic_threshold_percent: 40
    slow_start: 23s
    timeouts: {connect: 24s, read: 25s, write: 26s, upstream_idle: 27s, tunnel: 28s}
    retries: {attempts: 4, budget_percent: 35}
    keepalive: false
    tls: {sni: backend.example.com, ca: site.pem, cert: site.pem, key: site.key}
    vnswrr: {max_init: 64}
    hash: {key: "cookie:session"}
    ralb:
      interval: 29s
      max_ratio: 1.5
      dispatch: random
      shadow: true
      header: x-cpu-percent
      poll: {port: 9903, path: /cpu, interval: 31s, max_per_second: 80}
  found:
    algorithm: least_conn
    protocol: http2
    tls: {insecure_skip_verify: true}
    health_check: {type: grpc, service: shop.Cart}
    discovery:
      - {type: file, path: backends.yaml, allow_empty: true}
      - {type: http, url: "http://127.0.0.1:9000/targets", interval: 32s, token_file: http.token, allow_empty: true}
      - {type: dns, name: api.example.com, record: aaaa, port: 9004, servers: [127.0.0.1:5354], tcp: true, allow_empty: true}
      - {type: consul, address: "http://127.0.0.1:8501", service: cart, datacenter: eu, tag: blue, token_file: consul.token, allow_empty: true}
      - {type: kubernetes, namespace: shop, service: basket, port: grpc, kubeconfig: kube.yaml, allow_empty: false}
