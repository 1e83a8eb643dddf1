# Scrapes an aggregator and an agent on this machine. docs/metrics.md has the settings for others.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: tailcast-aggregator
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:7451"]
  - job_name: tailcast-agent
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:7453"]
