# Workers without a GPU.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: sedcoord-worker
      spec:
        template:
          spec:
            tolerations: null
            containers:
              - name: worker
                env:
                  # A pod that asks for no GPU may still be shown all of its node's.
                  - { name: SEDCOORD_DEVICES, value: cpu }
                  - { name: NVIDIA_VISIBLE_DEVICES, value: void }
                resources:
                  requests: { cpu: "2", memory: 4Gi }
                  limits: { cpu: "2", memory: 16Gi, nvidia.com/gpu: null }
