# Leaders and standbys report the same database, so each rule joins them by job and database.
groups:
  - name: outbox-relay
    rules:
      - alert: OutboxRelayDown
        expr: |
          (count by (job) (max_over_time(outbox_relay_build_info[1d])) unless count by (job) (outbox_relay_build_info))
          or on () absent(outbox_relay_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus can scrape no relay."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxrelaydown
      - alert: OutboxNoLeader
        expr: |
          max by (job, database) (outbox_relay_leader) == 0
          unless max by (job, database) (outbox_relay_lease_held) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No relay holds the lease of {{ $labels.database }}."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxnoleader
      - alert: OutboxCannotPublish
        expr: |
          max by (job, database) (outbox_relay_faulted) == 1
          unless max by (job, database) (outbox_relay_leader unless outbox_relay_faulted == 1) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A fault keeps the relay of {{ $labels.database }} from publishing."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxcannotpublish
      - alert: OutboxBacklogOld
        expr: |
          max by (job, database) (outbox_relay_oldest_pending_age_seconds) > 60
          unless max by (job, database) (outbox_relay_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.database }} wait for over a minute."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxbacklogold
      - alert: OutboxParked
        expr: max by (job, database) (outbox_relay_parked_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Events of {{ $labels.database }} are parked."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxparked
      - alert: OutboxPaused
        expr: max by (job, database) (outbox_relay_paused) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Publishing from {{ $labels.database }} is still paused."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxpaused
      - alert: OutboxHistoryChanged
        expr: time() - max by (job, database) (outbox_relay_last_fork_timestamp_seconds > 0) < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }} lost commits or is a clone, so some events may have repeated."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxhistorychanged
      - alert: OutboxRepeatedFencing
        expr: sum by (job, database) (increase(outbox_relay_fencings_total[15m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Kafka keeps fencing the relay of {{ $labels.database }}."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxrepeatedfencing
      - alert: OutboxFrequentAborts
        expr: sum by (job, database) (increase(outbox_relay_aborts_total[15m])) >= 10
        labels: {severity: warning}
        annotations:
          summary: "Kafka transactions of {{ $labels.database }} keep aborting."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxfrequentaborts
      - alert: OutboxSlowCommits
        expr: |
          histogram_quantile(0.99,
            sum by (job, database, le) (rate(outbox_relay_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Kafka takes over a second to commit for {{ $labels.database }}."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxslowcommits
      - alert: OutboxDatabaseUnreachable
        expr: min by (job, database) (outbox_relay_database_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A daemon cannot read the status of {{ $labels.database }}."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxdatabaseunreachable
      - alert: OutboxDiskHigh
        expr: max by (job, database) (outbox_relay_disk_bytes) > 10 * 1024 ^ 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The outbox of {{ $labels.database }} takes over 10 GiB."
          runbook_url: https://github.com/outboxrelay/outbox-relay/blob/main/docs/operations.md#outboxdiskhigh
