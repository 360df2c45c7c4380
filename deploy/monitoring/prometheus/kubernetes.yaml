# The headless Service's name resolves to every coordinator, so Prometheus needs no access to the Kubernetes API.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: sedcoord
    dns_sd_configs:
      - names: [sedcoord-metrics]
        type: A
        port: 7471
        refresh_interval: 15s
