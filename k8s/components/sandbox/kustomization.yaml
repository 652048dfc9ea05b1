# A pool for the sandbox. It needs Kubernetes 1.33 or newer, and nodes that run user namespaces.
# The Pod Security levels `baseline` and `restricted` refuse it, so label its namespace `privileged`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pool-sandbox.yaml
