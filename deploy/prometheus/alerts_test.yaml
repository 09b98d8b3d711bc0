# promtool test rules alerts_test.yaml
# Each check lists every alert that fires, so it also proves that the others are quiet.
rule_files: [alerts.yaml]
tests:
  - name: a healthy leader and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="a", database="shop"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="b", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_lease_held{job="relay", instance="a", database="shop"}', values: 1x120}
      - {series: 'outbox_relay_faulted{job="relay", instance="a", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_faulted{job="relay", instance="b", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_database_up{job="relay", instance="a", database="shop"}', values: 1x120}
      - {series: 'outbox_relay_paused{job="relay", instance="a", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_oldest_pending_age_seconds{job="relay", instance="a", database="shop"}', values: 1x120}
      - {series: 'outbox_relay_parked_events{job="relay", instance="a", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_last_fork_timestamp_seconds{job="relay", instance="a", database="shop"}', values: 0x120}
      - {series: 'outbox_relay_fencings_total{job="relay", instance="a", database="shop"}', values: 0x10 1x110}
      - {series: 'outbox_relay_aborts_total{job="relay", instance="a", database="shop"}', values: 0x10 2x110}
      - {series: 'outbox_relay_disk_bytes{job="relay", instance="a", database="shop"}', values: 1e9x120}
      - {series: 'outbox_relay_commit_duration_seconds_bucket{job="relay", instance="a", database="shop", le="1"}', values: 0+100x120}
      - {series: 'outbox_relay_commit_duration_seconds_bucket{job="relay", instance="a", database="shop", le="+Inf"}', values: 0+100x120}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 60m, exp_samples: []}

  - name: no relay was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="relay", instance="a"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="OutboxRelayDown"}', value: 1}]}

  - name: one job's relays go while another's stay
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_build_info{job="other", instance="a"}', values: 1x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: [{labels: '{alertname="OutboxRelayDown"}', value: 1}]}

  - name: nobody takes the lease
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="a", database="shop"}', values: 1x5 0x20}
      - {series: 'outbox_relay_lease_held{job="relay", instance="a", database="shop"}', values: 1x5 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="OutboxNoLeader"}', value: 1}]}

  - name: an unscraped relay holds the lease
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="a", database="shop"}', values: 0x20}
      - {series: 'outbox_relay_lease_held{job="relay", instance="a", database="shop"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}

  - name: the leader has a fault
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="a", database="shop"}', values: 1x20}
      - {series: 'outbox_relay_faulted{job="relay", instance="a", database="shop"}', values: 1x20}
      - {series: 'outbox_relay_leader{job="relay", instance="b", database="shop"}', values: 0x20}
      - {series: 'outbox_relay_faulted{job="relay", instance="b", database="shop"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="OutboxCannotPublish"}', value: 1}]}

  - name: only the standby has a fault
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_leader{job="relay", instance="a", database="shop"}', values: 1x20}
      - {series: 'outbox_relay_faulted{job="relay", instance="a", database="shop"}', values: 0x20}
      - {series: 'outbox_relay_leader{job="relay", instance="b", database="shop"}', values: 0x20}
      - {series: 'outbox_relay_faulted{job="relay", instance="b", database="shop"}', values: 1x20}
      - {series: 'outbox_relay_database_up{job="relay", instance="a", database="shop"}', values: 1x20}
      - {series: 'outbox_relay_database_up{job="relay", instance="b", database="shop"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="OutboxDatabaseUnreachable"}', value: 1}]}

  - name: the backlog ages
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_oldest_pending_age_seconds{job="relay", instance="a", database="shop"}', values: 0+60x20}
      - {series: 'outbox_relay_oldest_pending_age_seconds{job="relay", instance="b", database="shop"}', values: 0+60x20}
      - {series: 'outbox_relay_paused{job="relay", instance="a", database="shop"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="OutboxBacklogOld"}', value: 1}]}

  - name: the backlog ages during a pause
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_oldest_pending_age_seconds{job="relay", instance="a", database="shop"}', values: 0+60x40}
      - {series: 'outbox_relay_paused{job="relay", instance="a", database="shop"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="OutboxPaused"}', value: 1}]}

  - name: events stay parked, and are released
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_parked_events{job="relay", instance="a", database="shop"}', values: 3x10 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="OutboxParked"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: a fork before the first scrape
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_last_fork_timestamp_seconds{job="relay", instance="a", database="shop"}', values: _x5 240x100}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="OutboxHistoryChanged"}', value: 1}]}
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: two relays fence each other
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_fencings_total{job="relay", instance="a", database="shop"}', values: 0x5 1 2x30}
      - {series: 'outbox_relay_fencings_total{job="relay", instance="b", database="shop"}', values: 0x5 1 2x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="OutboxRepeatedFencing"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: aborts go on
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_aborts_total{job="relay", instance="a", database="shop"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="OutboxFrequentAborts"}', value: 1}]}

  - name: a tenth of the commits are slow
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_commit_duration_seconds_bucket{job="relay", instance="a", database="shop", le="1"}', values: 0+90x30}
      - {series: 'outbox_relay_commit_duration_seconds_bucket{job="relay", instance="a", database="shop", le="2.5"}', values: 0+100x30}
      - {series: 'outbox_relay_commit_duration_seconds_bucket{job="relay", instance="a", database="shop", le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="OutboxSlowCommits"}', value: 1}]}

  - name: the tables grow
    interval: 1m
    input_series:
      - {series: 'outbox_relay_build_info{job="relay", instance="a"}', values: 1x120}
      - {series: 'outbox_relay_disk_bytes{job="relay", instance="a", database="shop"}', values: 11e9x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="OutboxDiskHigh"}', value: 1}]}
