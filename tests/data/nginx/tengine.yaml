server:
  client_timeouts:
    idle: 1m5s

listeners:
  - address: 0.0.0.0:80

x-shared:
  - &response_headers-1
    add: {X-Frame-Options: DENY}
    remove: [Server, X-Accel-Buffering, X-Accel-Charset, X-Accel-Expires, X-Accel-Limit-Rate, X-Accel-Redirect]
  - &request_headers-1
    set:
      Host: {template: "{host}"}
      X-Real-IP: {template: "{client_ip}"}
      X-Forwarded-For: {template: "{forwarded_for}"}

routes:
  # "*" is any other host, since this is nginx's default server
  - host: [example.com, "*.example.com", "*"]
    exact: /search
    redirect: {status: 301, location: {template: "{scheme}://{host}/search/?{query}"}}
    response_headers: {add: {X-Frame-Options: DENY}}
  - host: [example.com, "*.example.com", "*"]
    starts_with: /search/
    pool: search
    rewrite: /
    request_headers: {set: {Host: search, X-Team: "search # 2"}}
    rewrite_redirects: [{from: http://search/, to: {template: "{scheme}://{host}/search/"}}]
    response_headers: *response_headers-1
  - host: [example.com, "*.example.com", "*"]
    starts_with: /status/
    respond: {status: 503}   # closed: see the report on `check_status`
  - host: [example.com, "*.example.com", "*"]
    starts_with: /cart
    pool: carts
    request_headers: *request_headers-1
    rewrite_redirects: [{from: http://carts/, to: {template: "{scheme}://{host}/"}}]
    max_body_size: 20MiB
    cache: {}
    response_headers: *response_headers-1
  - host: [example.com, "*.example.com", "*"]
    pool: trade
    request_headers: *request_headers-1
    rewrite_redirects: [{from: http://trade/, to: {template: "{scheme}://{host}/"}}]
    max_body_size: 20MiB
    response_headers: *response_headers-1

pools:
  carts:
    algorithm: hash
    hash: {key: cookie:cart}
    backends: [unix:/run/carts.sock]
    passive_health: {max_fails: 1}
    timeouts: {connect: 3s}
    retries: {attempts: 1}
    keepalive: false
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
    sticky: {cookie: side, max_age: 1h}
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
    slow_start: 1m
    passive_health: {max_fails: 3, fail_timeout: 30s}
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
