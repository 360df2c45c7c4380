# One coordinator on a volume, and GPU workers. It needs the Secret `sedcoord`: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml, worker.yaml, network.yaml]
