# Prometheus and Grafana beside a `coord serve` on this machine:
#
#     docker compose -f deploy/compose.yaml up -d     # then open http://127.0.0.1:3000
#
# They share the machine's network, so that all three can stay on loopback.
name: sedcoord

x-service: &service
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/local.yaml
      - --web.listen-address=127.0.0.1:9090
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    volumes:
      - ./monitoring/prometheus:/etc/prometheus:ro,z
      - series:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.3.0
    env_file: monitoring/grafana/grafana.env
    volumes:
      - ./monitoring/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/sedcoord.yaml:ro,z
      - ./monitoring/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/sedcoord.yaml:ro,z
      - ./monitoring/dashboards:/etc/grafana/dashboards:ro,z

volumes:
  series:
