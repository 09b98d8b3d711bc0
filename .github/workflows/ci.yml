name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # new vulnerabilities appear without a commit

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v6
        with: {go-version: "1.26", check-latest: true, cache-dependency-path: "**/go.sum"}
      - uses: actions/setup-java@v5
        with: {distribution: temurin, java-version: "17"}
      - name: Install the tools that the tests drive; the runner has Chrome, Node and Python
        run: |
          sudo apt-get update
          sudo apt-get install --yes postgresql-common
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          sudo apt-get install --yes --no-install-recommends postgresql-14 postgresql-18 pgbouncer kcat prometheus
          go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@latest
      - run: make lint
      - name: Test, with the shared servers in containers
        run: make test
      - run: make demo
      - run: make chaos DURATION=2m

  vulnerabilities:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with: {go-version: "1.26", check-latest: true}
      - run: go run golang.org/x/vuln/cmd/govulncheck@latest ./...
        env: {GOWORK: "off"}

  ship:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v6
        with: {go-version: "1.26", check-latest: true}
      - run: make dist
      - uses: actions/upload-artifact@v4
        with: {name: archives, path: dist/}
      - name: Relay an event with the image and the Compose file
        env: {COMPOSE_FILE: deploy/compose.yaml}
        run: |
          docker compose up --build --detach
          docker compose exec -T postgres psql --username=app --command="SELECT outbox.enqueue('orders', 'k', 'hello')"
          curl --fail --retry 60 --retry-delay 2 --retry-all-errors http://localhost:9718/readyz
          docker compose exec -T kafka /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server kafka:19092 --topic orders \
            --from-beginning --isolation-level read_committed --max-messages 1 --timeout-ms 60000 | grep -x hello
