apiVersion: batch/v1
kind: Job
metadata:
  name: sedcoord-demo
spec:
  # It fails, and is tried again, until a coordinator answers.
  backoffLimit: 20
  # A Job cannot be changed, so a finished one would make the next upgrade's `kubectl apply` fail.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: demo }
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: synth
          image: sedcoord-coordinator:0.2.0
          command: [coord, synth, /data/demo, --clip-seconds=2, --classes=5]
          resources: &resources
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      containers:
        - name: submit
          image: sedcoord-coordinator:0.2.0
          command: [coord, submit, /sweeps/demo.toml]
          env:
            - { name: SEDCOORD_COORDINATOR, value: "https://sedcoord:7470" }
            - { name: SEDCOORD_CREDENTIALS, value: /etc/sedcoord }
          resources: *resources
          securityContext: *unprivileged
          volumeMounts:
            - { name: credentials, mountPath: /etc/sedcoord, readOnly: true }
            - { name: sweeps, mountPath: /sweeps, readOnly: true }
      volumes:
        - name: credentials
          secret:
            secretName: sedcoord
            defaultMode: 0440
            items:
              - { key: token, path: token }
              - { key: ca.pem, path: ca.pem }
        - { name: data, persistentVolumeClaim: { claimName: sedcoord-data } }
        - { name: sweeps, configMap: { name: sedcoord-demo } }
