apiVersion: apps/v1
kind: Deployment
metadata:
  name: outbox-relay
spec:
  replicas: 2 # a leader and a standby
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: outbox-relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outbox-relay}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9718"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: outbox-relay}
      containers:
        - name: relay
          image: outbox-relay
          args: [run]
          envFrom:
            - configMapRef: {name: outbox-relay}
          env:
            - {name: RELAY_DATABASE_URL_FILE, value: /secrets/database-url}
            - {name: RELAY_LISTEN, value: ":9718"}
            - {name: RELAY_JSON, value: "true"}
          ports:
            - {name: http, containerPort: 9718}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          # Not a subPath: a rotated secret must reach the running pod.
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi} # for many databases, see Sizing in docs/deploying.md
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: secrets
          secret: {secretName: outbox-relay}
---
apiVersion: v1
kind: Service
metadata:
  name: outbox-relay
  labels: {app.kubernetes.io/name: outbox-relay}
spec:
  clusterIP: None
  # Metrics matter most while a relay is not ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: outbox-relay}
  ports:
    - {name: http, port: 9718, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outbox-relay
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: outbox-relay}
