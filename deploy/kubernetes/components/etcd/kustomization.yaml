# Three coordinators, with their state in three etcd members and their artifacts in S3.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [etcd.yaml]
patches:
  - path: coordinator.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: sedcoord-state
