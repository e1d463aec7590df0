# yaml-language-server: $schema=/usr/share/evenkeel/evenkeel.schema.json
#
# After a change: systemctl reload evenkeel
# To add or remove listeners while one stays: touch /run/evenkeel/upgrade, then reload
# To replace them all, as you may at first: systemctl restart evenkeel
# The manual and more examples are in /usr/share/doc/evenkeel.
version: 1

server:
  state_file: /var/lib/evenkeel/overrides.json

# Any user of this host can drain backends, unless you add a token_file.
admin:
  address: 127.0.0.1:9901

access_log:
  path: /var/log/evenkeel/access.log

# Only this host can connect until you change this. The service may use ports 80 and 443.
listeners:
  - address: 127.0.0.1:8080

routes:
  - pool: app

pools:
  app:
    backends: [127.0.0.1:9001, 127.0.0.1:9002]
