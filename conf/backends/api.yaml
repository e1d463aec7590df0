# yaml-language-server: $schema=../backends.schema.json
# Edit this list while the gateway runs. Prometheus file_sd groups work too.
- 127.0.0.1:9001
- {address: 127.0.0.1:9002, weight: 2}
- {address: 127.0.0.1:9003, backup: true}
