# prometheus --config.file=conf/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - rules.yml
  - alerts.yml

scrape_configs:
  # A job is a fleet: gateways with the same pools. The alerts expect its name to start with
  # "evenkeel", as in evenkeel-eu.
  - job_name: evenkeel
    static_configs:
      # Each gateway's `metrics.address`, or its `admin.address`.
      - targets: ["127.0.0.1:9901"]
