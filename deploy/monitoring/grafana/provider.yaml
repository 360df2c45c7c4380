apiVersion: 1
providers:
  - name: sedcoord
    type: file
    options:
      path: /etc/grafana/dashboards
