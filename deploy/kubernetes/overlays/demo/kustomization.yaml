# The cpu overlay, with a small sweep that submits itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components: [../../components/cpu, ../../components/demo, ../../../monitoring]
