server:
  client_timeouts:
    idle: 1m5s

listeners:
  - address: 0.0.0.0:80

routes:
  - host: example.com
    pool: trade
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - host: example.com
    path: /cart
    pool: carts
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - host: example.com
    path: /search
    pool: search
    strip_prefix: true
    request_headers: {set: {Host: search, X-Team: "search # 2"}}
    response_headers: {set: {X-Frame-Options: DENY}}
  - host: example.com
    path: /status
    pool: closed
  - host: "*.example.com"
    pool: trade
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - host: "*.example.com"
    path: /cart
    pool: carts
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - host: "*.example.com"
    path: /search
    pool: search
    strip_prefix: true
    request_headers: {set: {Host: search, X-Team: "search # 2"}}
    response_headers: {set: {X-Frame-Options: DENY}}
  - host: "*.example.com"
    path: /status
    pool: closed
  # Any other host: nginx's default server
  - pool: trade
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - path: /cart
    pool: carts
    request_headers: {remove: [X-Real-IP]}
    response_headers: {set: {X-Frame-Options: DENY}}
    max_body_size: 20MiB
  - path: /search
    pool: search
    strip_prefix: true
    request_headers: {set: {Host: search, X-Team: "search # 2"}}
    response_headers: {set: {X-Frame-Options: DENY}}
  - path: /status
    pool: closed

pools:
  carts:
    algorithm: hash
    hash: {key: cookie:cart}
    backends: [unix:/run/carts.sock]
    passive_health: {max_fails: 1}
    timeouts: {connect: 3s}
    retries: {attempts: 1}
    keepalive: false
  closed:   # answers 503, for requests that must not reach a backend
    backends: [{address: unix:/dev/null, down: true}]
  search:
    algorithm: least_conn
    backends: ["[fd00::1]:9200", search.internal:80]
    passive_health: {max_fails: 1}
    health_check: {type: tcp, port: 9300, interval: 30s, timeout: 1s, rise: 2, fall: 5}
    timeouts: {connect: 3s, read: 1m30s}
    keepalive: false
  spare:   # no route leads here
    algorithm: hash
    hash: {key: client_ip}
    backends: [10.0.1.1:80]
    passive_health: {max_fails: 1}
    keepalive: false
  trade:
    algorithm: vnswrr
    vnswrr: {max_init: 100}
    backends:
      - 10.0.0.1:7001
      - {address: 10.0.0.2:7001, weight: 5, max_conns: 200}
      - {address: 10.0.0.3:7001, backup: true}
      - {address: 10.0.0.4:7001, down: true}
    passive_health: {max_fails: 3, fail_timeout: 30s}
    slow_start: 1m
    health_check:
      type: http
      path: /status.html
      host: trade.example.com
      statuses: [2xx]
      interval: 3s
      timeout: 1s
      rise: 2
      fall: 5
    timeouts: {connect: 3s, upstream_idle: 50s}
    retries: {attempts: 4}
