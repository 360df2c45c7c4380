# A Prometheus and a Grafana of the installation's own, for a cluster that has none.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [dashboards, pod.yaml]
configMapGenerator:
  - name: sedcoord-prometheus
    files: [prometheus.yaml=prometheus/kubernetes.yaml, prometheus/alerts.yaml]
  - name: sedcoord-grafana
    files: [grafana/datasource.yaml, grafana/provider.yaml]
  - name: sedcoord-grafana-settings
    envs: [grafana/grafana.env]
