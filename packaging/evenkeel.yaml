# yaml-language-server: $schema=/usr/share/evenkeel/evenkeel.schema.json
#
# After a change: systemctl reload evenkeel
# The manual and more examples are in /usr/share/doc/evenkeel.
version: 1

server:
  state_file: /var/lib/evenkeel/overrides.json

# Changes need the token, which root and the group evenkeel can read: sudo evenkeel backend drain ...
admin:
  address: 127.0.0.1:9901
  token_file: admin.token

access_log:
  path: /var/log/evenkeel/access.log

# Only this host can connect until you change this. The service may use ports 80 and 443.
listeners:
  - address: 127.0.0.1:8080
# For HTTPS with a certificate from Let's Encrypt, add these, with your own name:
#  - address: 0.0.0.0:443
#    tls: {acme: [shop.example.com]}
#acme: {agree_to_terms: true}

routes:
  - pool: app

pools:
  app:
    backends: [127.0.0.1:9001, 127.0.0.1:9002]
