# Set the image and the brokers here, create the two secrets, and: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, relay.yaml]
images:
  - {name: outbox-relay, newName: registry.example.com/outbox-relay, newTag: dev}
configMapGenerator:
  - name: outbox-relay
    literals:
      - RELAY_BROKERS=kafka:9092
