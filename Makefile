PACKAGES := ./... ./integration/... ./examples/... ./bench/...
export RELAY_BIN := $(CURDIR)/bin/relay
export CGO_ENABLED ?= 0

.PHONY: build test lint up down demo chaos bench dist bin/servers

# The relay, as bin/relay.
build:
	go build -tags urfave_cli_no_template -o bin/relay ./cmd/relay

bin/servers:
	@go build -o $@ ./integration/cmd/servers

# Every test, on one shared Postgres and Kafka. ARGS go to go test.
test: build bin/servers
	bin/servers run -- go test -count=1 -timeout=15m -parallel=4 $(ARGS) $(PACKAGES)

lint:
	go vet $(PACKAGES)
	golangci-lint run $(PACKAGES)

# A Postgres and a Kafka in the background: eval "$(make -s up)".
up: bin/servers
	@bin/servers up

down: bin/servers
	@bin/servers down

demo: build bin/servers
	go build -o bin/orders ./examples/orders
	bin/servers run --fallback -- bin/orders

# The fault run: for DURATION (such as 5m), or until FAULTS and EVENTS are reached.
# SEED repeats its draws, and ROLLOVER=1 makes it cross a change of producer id.
chaos: build
	go run ./integration/chaos $(if $(DURATION),-duration=$(DURATION)) $(if $(FAULTS),-faults=$(FAULTS)) \
		$(if $(EVENTS),-events=$(EVENTS)) $(if $(SEED),-seed=$(SEED)) $(if $(ROLLOVER),-rollover) $(ARGS)

bench: build
	go run ./bench $(ARGS)

dist:
	deploy/dist.sh
