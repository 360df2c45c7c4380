# Three coordinators over etcd and S3, GPU workers, Prometheus and Grafana.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/etcd, ../../../monitoring]
