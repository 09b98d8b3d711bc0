version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nilerr, revive, unconvert, unparam, usetesting]
  settings:
    depguard:
      rules:
        writers-link-no-kafka:
          files: ["**/outbox/*.go", "!$test"]
          deny:
            - pkg: github.com/twmb/franz-go
              desc: applications that only write must not link Kafka code
        public-packages-stand-alone:
          files: ["**/outbox/*.go", "**/dedupe/*.go", "!$test"]
          deny:
            - pkg: github.com/outboxrelay/outbox-relay/relay
              desc: outbox, relay and dedupe do not import one another
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
