# One coordinator and GPU workers, watched by the cluster's own Prometheus and Grafana.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/prometheus-operator]
