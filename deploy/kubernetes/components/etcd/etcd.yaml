# Members and clients all prove themselves with the coordinator's certificate, whose key no worker has.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sedcoord-etcd
spec:
  replicas: 3
  # None is ready until a second has started.
  podManagementPolicy: Parallel
  serviceName: sedcoord-etcd
  selector:
    matchLabels: &labels { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: etcd }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: etcd
          image: sedcoord-etcd:0.2.0
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --initial-cluster=sedcoord-etcd-0=https://sedcoord-etcd-0.sedcoord-etcd:2380,sedcoord-etcd-1=https://sedcoord-etcd-1.sedcoord-etcd:2380,sedcoord-etcd-2=https://sedcoord-etcd-2.sedcoord-etcd:2380
            - --listen-peer-urls=https://0.0.0.0:2380
            - --initial-advertise-peer-urls=https://$(POD).sedcoord-etcd:2380
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://$(POD).sedcoord-etcd:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --client-cert-auth
            - --trusted-ca-file=/etc/sedcoord/ca.pem
            - --cert-file=/etc/sedcoord/server.pem
            - --key-file=/etc/sedcoord/server-key.pem
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/etc/sedcoord/ca.pem
            - --peer-cert-file=/etc/sedcoord/server.pem
            - --peer-key-file=/etc/sedcoord/server-key.pem
            - --quota-backend-bytes=8589934592
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: metrics, containerPort: 2381 }
          # /health fails without a quorum, which a restart would not mend, so there is no liveness probe.
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: credentials, mountPath: /etc/sedcoord, readOnly: true }
            - { name: data, mountPath: /var/lib/etcd }
      volumes:
        - name: credentials
          secret:
            secretName: sedcoord
            defaultMode: 0440
            items:
              - { key: ca.pem, path: ca.pem }
              - { key: server.pem, path: server.pem }
              - { key: server-key.pem, path: server-key.pem }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: sedcoord-etcd
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: etcd }
  ports:
    - { name: client, port: 2379, targetPort: client }
    - { name: peer, port: 2380, targetPort: peer }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sedcoord-etcd
spec:
  minAvailable: 2
  selector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: etcd }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sedcoord-etcd
spec:
  podSelector: &members
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: etcd }
  policyTypes: [Ingress]
  ingress:
    - from: [podSelector: *members]
      ports: [port: peer, port: client]
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
      ports: [port: client]
