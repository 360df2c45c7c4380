apiVersion: apps/v1
kind: Deployment
metadata:
  name: sedcoord-coordinator
spec:
  replicas: 1
  # One process holds the state folder at a time. Training goes on in the gap.
  strategy: { type: Recreate }
  selector:
    matchLabels: &labels { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # The Service `sedcoord` would otherwise set SEDCOORD_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: sedcoord-coordinator:0.2.0
          command: [coord, serve]
          args:
            - --listen=0.0.0.0:7470
            - --tls
            - --metrics-listen=0.0.0.0:7471
            - --state=/var/lib/sedcoord/state
          env:
            - { name: SEDCOORD_CREDENTIALS, value: /etc/sedcoord }
            # For `kubectl exec … -- coord status`.
            - { name: SEDCOORD_COORDINATOR, value: "https://sedcoord:7470" }
          ports:
            - { name: api, containerPort: 7470 }
            - { name: metrics, containerPort: 7471 }
          # The kubelet's probes speak no TLS, so they use the metrics port.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          # A standby is ready too, or a rolling update would wait for ever for the new pod to lead.
          # So is a leader that cannot store artifacts, or `coord delete` could not reach it to make room.
          readinessProbe:
            httpGet: { path: /readyz/api, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: credentials, mountPath: /etc/sedcoord, readOnly: true }
            - { name: state, mountPath: /var/lib/sedcoord }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: credentials
          secret:
            secretName: sedcoord
            defaultMode: 0440
            items:
              - { key: token, path: token }
              - { key: ca.pem, path: ca.pem }
              - { key: server.pem, path: server.pem }
              - { key: server-key.pem, path: server-key.pem }
        - { name: state, persistentVolumeClaim: { claimName: sedcoord-state } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sedcoord-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 100Gi }
---
# The certificate names this Service.
apiVersion: v1
kind: Service
metadata:
  name: sedcoord
spec:
  selector: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
  ports:
    - { name: api, port: 7470, targetPort: api }
---
# Prometheus scrapes each coordinator, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: sedcoord-metrics
  labels: &labels { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: *labels
  ports:
    - { name: metrics, port: 7471, targetPort: metrics }
---
# Of several coordinators, one goes at a time. A lone one never blocks the draining of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sedcoord-coordinator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
