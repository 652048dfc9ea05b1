# The overlay `try`, with its pool scaled by KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: longturn
resources:
  - ../try
components:
  - ../../components/keda
