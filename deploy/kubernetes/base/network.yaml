# Nothing reaches a sedcoord pod unless a policy below allows it. Probes and `kubectl port-forward` always do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sedcoord
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: sedcoord }
  policyTypes: [Ingress]
---
# A job's ranks talk on any port, with no authentication, so only other workers may reach a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sedcoord-worker
spec:
  podSelector: &workers
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: worker }
  policyTypes: [Ingress]
  ingress:
    - from: [podSelector: *workers]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sedcoord-coordinator
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: coordinator }
  policyTypes: [Ingress]
  ingress:
    # The API has TLS and the token, and is open to the namespace.
    - from: [podSelector: {}]
      ports: [port: api]
    # The metrics have neither.
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: sedcoord, app.kubernetes.io/component: monitoring }
      ports: [port: metrics]
