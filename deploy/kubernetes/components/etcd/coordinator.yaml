apiVersion: apps/v1
kind: Deployment
metadata:
  name: sedcoord-coordinator
spec:
  replicas: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
      containers:
        - name: coordinator
          env:
            - name: SEDCOORD_ETCD
              value: "https://sedcoord-etcd-0.sedcoord-etcd:2379,https://sedcoord-etcd-1.sedcoord-etcd:2379,https://sedcoord-etcd-2.sedcoord-etcd:2379"
            - { name: SEDCOORD_ETCD_CA, value: /etc/sedcoord/ca.pem }
            - { name: SEDCOORD_ETCD_CERT, value: /etc/sedcoord/server.pem }
            - { name: SEDCOORD_ETCD_KEY, value: /etc/sedcoord/server-key.pem }
            # Standbys pass connections on to this address.
            - name: SEDCOORD_ADVERTISE
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: SEDCOORD_ARTIFACTS
              valueFrom: { secretKeyRef: { name: sedcoord, key: SEDCOORD_ARTIFACTS } }
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: sedcoord, key: AWS_ACCESS_KEY_ID } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: sedcoord, key: AWS_SECRET_ACCESS_KEY } }
            - name: AWS_REGION
              valueFrom: { secretKeyRef: { name: sedcoord, key: AWS_REGION, optional: true } }
            - name: AWS_ENDPOINT
              valueFrom: { secretKeyRef: { name: sedcoord, key: AWS_ENDPOINT, optional: true } }
            - name: AWS_ALLOW_HTTP
              valueFrom: { secretKeyRef: { name: sedcoord, key: AWS_ALLOW_HTTP, optional: true } }
      volumes:
        - { name: state, persistentVolumeClaim: null, emptyDir: {} }
