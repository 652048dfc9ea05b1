# Policies only add up, so this one sets the floor: whatever none of them allows is refused.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/part-of: longturn }
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
# Every service uses NATS, may send traces, and is scraped from the namespace `monitoring`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: services
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [gateway, runner, notifier, executor]
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: http }]
  egress:
    - ports: [{ port: 4222 }, { port: 4318 }]
---
# Postgres or PgBouncer. Executors are left out: tools are kept from the database.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: database-clients
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [gateway, runner, notifier]
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 5432 }, { port: 6432 }]
---
# The model's API, and what tools call. Give a pool that needs more a policy of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: https-clients
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [runner, executor]
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 443 }]
---
# Webhooks, chat and mail.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: notifier
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: notifier }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 80 }, { port: 443 }, { port: 465 }, { port: 587 }]
---
# The API is open to any caller, and guarded by its tokens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: gateway }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: http }]
