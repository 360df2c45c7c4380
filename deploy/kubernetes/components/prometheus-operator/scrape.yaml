apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sedcoord
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
  endpoints:
    - { port: metrics, interval: 15s }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sedcoord-scrape
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
          podSelector:
            matchLabels: { app.kubernetes.io/name: prometheus }
      ports: [port: metrics]
