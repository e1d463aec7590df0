# yaml-language-server: $schema=evenkeel.schema.json
# The smallest file: evenkeel run -c conf/minimal.yaml
listeners:
  - address: 127.0.0.1:8080
routes:
  - pool: app
pools:
  app:
    backends: [127.0.0.1:9001, 127.0.0.1:9002]
