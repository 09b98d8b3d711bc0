# Runs as the schema's owner, whose URL the relay's pods never see.
apiVersion: batch/v1
kind: Job
metadata:
  name: outbox-relay-migrate
spec:
  # A Job cannot be changed, so it removes itself to make way for the next release's.
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: outbox-relay
          args: [migrate]
          env:
            - {name: RELAY_DATABASE_URL_FILE, value: /secrets/database-url}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: secrets
          secret: {secretName: outbox-relay-owner}
