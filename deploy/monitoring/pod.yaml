# Both listen on loopback only, so `kubectl port-forward` is the one way in. The kubelet cannot probe them there.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sedcoord-monitoring
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: &labels { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: monitoring }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          args:
            - --config.file=/etc/prometheus/prometheus.yaml
            - --web.listen-address=127.0.0.1:9090
            - --storage.tsdb.path=/var/lib/prometheus/data
            - --storage.tsdb.retention.time=90d
            - --storage.tsdb.retention.size=8GB
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: prometheus, mountPath: /etc/prometheus, readOnly: true }
            - { name: series, mountPath: /var/lib/prometheus }
        - name: grafana
          image: grafana/grafana:12.3.0
          envFrom:
            - configMapRef: { name: sedcoord-grafana-settings }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext: *unprivileged
          volumeMounts:
            - { name: grafana, mountPath: /etc/grafana/provisioning/datasources/sedcoord.yaml, subPath: datasource.yaml }
            - { name: grafana, mountPath: /etc/grafana/provisioning/dashboards/sedcoord.yaml, subPath: provider.yaml }
            - { name: dashboards, mountPath: /etc/grafana/dashboards, readOnly: true }
            - { name: grafana-data, mountPath: /var/lib/grafana }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: prometheus, configMap: { name: sedcoord-prometheus } }
        - { name: series, persistentVolumeClaim: { claimName: sedcoord-series } }
        - { name: grafana, configMap: { name: sedcoord-grafana } }
        - { name: dashboards, configMap: { name: sedcoord-dashboards } }
        - { name: grafana-data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sedcoord-series
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
