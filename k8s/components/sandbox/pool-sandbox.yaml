# The executors of the pool `sandbox`. Build their image from the target `sandbox`, with your app.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pool-sandbox
spec:
  # `replicas` is not set, so applying this file never undoes `kubectl scale` or an autoscaler.
  selector:
    matchLabels: { app.kubernetes.io/name: pool-sandbox }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pool-sandbox
        app.kubernetes.io/component: executor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8702"
    spec:
      terminationGracePeriodSeconds: 360 # --grace plus one minute. An idle pod exits at once.
      hostUsers: false # so that /proc may be unmasked, and the pod's users are none of the node's
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        # The default profiles forbid namespaces and mounts. Commands get a filter of their own.
        seccompProfile: { type: Unconfined }
        # Load apparmor/longturn-sandbox on each node. Remove this line if they have no AppArmor.
        appArmorProfile: { type: Localhost, localhostProfile: longturn-sandbox }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: pool-sandbox }
      containers:
        - name: executor
          image: longturn-sandbox:local
          args:
            - executor
            - app.py
            - --pool=sandbox
            - --concurrency=4
            - --host=0.0.0.0
            - --port=8702
            - --grace=300
          envFrom:
            - configMapRef: { name: settings }
            - secretRef: { name: pool-sandbox }
          env: [{ name: WORKSPACES, value: /data/workspaces }]
          ports: [{ name: http, containerPort: 8702 }]
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 30 # five minutes, because a restart makes running writes uncertain
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 4608Mi } # 1 GiB for each command, and the executor
          securityContext:
            allowPrivilegeEscalation: false
            procMount: Unmasked # or bubblewrap cannot mount a /proc of its own
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: workspaces, mountPath: /data }
      volumes:
        - name: workspaces
          persistentVolumeClaim: { claimName: workspaces }
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pool-sandbox
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: pool-sandbox }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspaces
spec:
  # Every executor must see the same files, with `flock` and ID-mapped mounts, which NFS lacks.
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 50Gi }
