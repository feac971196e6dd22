# The alerts expect this job's name. The user needs the monitoring tag.
scrape_configs:
  - job_name: leveret
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:15672"]
    basic_auth:
      username: prometheus
      password_file: /etc/prometheus/leveret-password

rule_files:
  - alerts.yml
