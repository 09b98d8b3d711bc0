# Postgres, Kafka and the relay on one machine, for trying it out:
#   docker compose -f deploy/compose.yaml up --build
# Postgres is then on localhost:5432, Kafka on localhost:9092 and the status page on http://localhost:9718.
name: outbox-relay

x-relay: &relay
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  environment:
    RELAY_DATABASE_URL: postgres://app:app@postgres/app?sslmode=disable
    RELAY_BROKERS: kafka:19092

services:
  postgres:
    image: postgres:18
    environment: {POSTGRES_USER: app, POSTGRES_PASSWORD: app}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP: the server that initialises the volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=app]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    # The checkpoint lives here, so this volume must last as long as the database's.
    volumes: ["kafka:/var/lib/kafka/data"]

  migrate:
    <<: *relay
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *relay
    restart: unless-stopped
    ports: ["127.0.0.1:9718:9718"]
    depends_on:
      migrate: {condition: service_completed_successfully}
      kafka: {condition: service_started}

volumes:
  postgres:
  kafka:
