module github.com/outboxrelay/outbox-relay/integration

go 1.26.0

require github.com/outboxrelay/outbox-relay v0.0.0

replace github.com/outboxrelay/outbox-relay => ../
