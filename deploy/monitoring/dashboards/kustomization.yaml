apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: sedcoord-dashboards
    files: [sweep.json, cluster.json]
    options:
      # The label by which a Grafana sidecar finds dashboards. It would take a renamed copy for a second set.
      labels: { grafana_dashboard: "1" }
      disableNameSuffixHash: true
