apiVersion: 1
datasources:
  # Prometheus shares Grafana's network, in the pod and under Compose.
  - name: Prometheus
    uid: sedcoord-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
