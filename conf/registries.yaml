# yaml-language-server: $schema=evenkeel.schema.json
# One pool for each kind of registry.
admin:
  address: 127.0.0.1:9901

listeners:
  - address: 127.0.0.1:8080

routes:
  - {path: /cart, pool: cart}
  - {path: /search, pool: search}
  - {path: /images, pool: images}
  - {pool: web}

pools:
  cart:
    discovery:
      - {type: kubernetes, namespace: shop, service: cart, port: http}
  search:
    discovery:
      - {type: consul, address: 127.0.0.1:8500, service: search}
  images:
    discovery:
      - {type: dns, name: _http._tcp.images.example.com, record: srv}
    health_check: {type: tcp}
  web:
    discovery:
      - {type: http, url: "http://127.0.0.1:9000/targets", interval: 5s}
    health_check: {path: /healthz}
