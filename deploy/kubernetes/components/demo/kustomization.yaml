# Generates some sounds on the data volume and submits a small sweep, so that the dashboards have something to show.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [job.yaml]
configMapGenerator:
  - name: sedcoord-demo
    files: [demo.toml]
