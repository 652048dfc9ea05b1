# For trying longturn: one Postgres, one NATS, a simulated model, and passwords that are public.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: longturn
labels:
  - pairs: { app.kubernetes.io/part-of: longturn }
    includeTemplates: true
resources:
  - namespace.yaml
  - ../../base
  - postgres.yaml
  - nats.yaml
  - simulator.yaml
secretGenerator:
  - name: postgres
    literals:
      - POSTGRES_USER=longturn
      - POSTGRES_PASSWORD=longturn
      - POSTGRES_DB=longturn
  - name: backend
    literals:
      - LONGTURN_DATABASE_URL=postgresql://longturn:longturn@postgres:5432/longturn
      - LONGTURN_NATS_URL=nats://nats:4222
  - name: gateway
    literals:
      - LONGTURN_TOKEN=try-longturn
  - name: runner
    literals:
      - ANTHROPIC_API_KEY=simulated
      - ANTHROPIC_BASE_URL=http://simulator:8704
  - name: pool-refunds
    literals:
      - LONGTURN_NATS_URL=nats://nats:4222
