# A StatefulSet, so that each worker keeps its cache of features and embeddings through an upgrade.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sedcoord-worker
spec:
  # No `replicas`, so that applying this again does not undo `kubectl scale`.
  podManagementPolicy: Parallel
  serviceName: sedcoord-worker
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete, whenScaled: Retain }
  selector:
    matchLabels: &labels { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM each job writes a checkpoint and uploads it, within SEDCOORD_GRACE_SECONDS.
      terminationGracePeriodSeconds: 120
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        # It listens on nothing, and ends its own stalled tasks, so it has no probes.
        - name: worker
          image: sedcoord-worker:0.2.0
          command: [coord-worker]
          env:
            - { name: SEDCOORD_COORDINATOR, value: "https://sedcoord:7470" }
            - { name: SEDCOORD_CREDENTIALS, value: /etc/sedcoord }
            - { name: SEDCOORD_CACHE, value: /var/cache/sedcoord/features }
            - { name: SEDCOORD_GRACE_SECONDS, value: "110" }
            # Downloaded weights and the driver's compiled kernels go under it.
            - { name: HOME, value: /var/cache/sedcoord }
            # `utility` brings NVML, which meters the energy.
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
          resources:
            # The worker takes its number of threads from the CPU limit.
            requests: { cpu: "4", memory: 16Gi }
            limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: credentials, mountPath: /etc/sedcoord, readOnly: true }
            - { name: data, mountPath: /data, readOnly: true }
            - { name: cache, mountPath: /var/cache/sedcoord }
            - { name: shm, mountPath: /dev/shm }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: credentials
          secret:
            secretName: sedcoord
            defaultMode: 0440
            # Never the coordinator's key: a worker runs models that users supply.
            items:
              - { key: token, path: token }
              - { key: ca.pem, path: ca.pem }
        - { name: data, persistentVolumeClaim: { claimName: sedcoord-data, readOnly: true } }
        # For NCCL. A container's own is 64 MiB.
        - { name: shm, emptyDir: { medium: Memory, sizeLimit: 2Gi } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
# Audio, labels and weights, which every worker must see at the same paths.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sedcoord-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sedcoord-worker
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: worker }
