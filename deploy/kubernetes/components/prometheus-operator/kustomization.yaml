# For a cluster that already runs the Prometheus operator, and a Grafana with the dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scrape.yaml, alerts.yaml, ../../../monitoring/dashboards]
