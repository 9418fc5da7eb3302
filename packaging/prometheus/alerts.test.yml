# For `promtool test rules`. Each case has an instance that must fire, and others that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a stop that --resume gets through does not page, and one that lasts pages once
    interval: 1m
    input_series:
      - {series: 'st_patcher_replica_sql_running{job="st-replication-patcher",instance="stuck"}', values: '0x20'}
      - {series: 'st_patcher_replica_last_sql_errno{job="st-replication-patcher",instance="stuck"}', values: '1032x20'}
      - {series: 'st_patcher_healthy{job="st-replication-patcher",instance="stuck"}', values: '0x20'}
      - {series: 'st_patcher_replica_sql_running{job="st-replication-patcher",instance="resumed"}', values: '1 0 1x18'}
      - {series: 'st_patcher_replica_last_sql_errno{job="st-replication-patcher",instance="resumed"}', values: '0 1032 0x18'}
      - {series: 'st_patcher_replica_sql_running{job="st-replication-patcher",instance="by-hand"}', values: '0x20'}
      - {series: 'st_patcher_replica_last_sql_errno{job="st-replication-patcher",instance="by-hand"}', values: '0x20'}
      - {series: 'st_patcher_healthy{job="st-replication-patcher",instance="disk-full"}', values: '0x20'}
    alert_rule_test:
      - {eval_time: 1m, alertname: ReplicaSqlThreadFailed}
      - eval_time: 3m
        alertname: ReplicaSqlThreadFailed
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: stuck, severity: critical}
            exp_annotations:
              summary: "stuck: the SQL thread is stopped on error 1032"
              description: See the patcher's output. To repair the cause, stop its service and run `st-replication-patcher --resume`.
      - {eval_time: 10m, alertname: ReplicaThreadStopped}
      - eval_time: 16m
        alertname: ReplicaThreadStopped
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: by-hand, severity: warning}
            exp_annotations:
              summary: "by-hand: a replication thread is not running, and shows no error"
              description: Find out who stopped it. `st-replication-patcher status` gives the statement that starts it.
      - eval_time: 6m
        alertname: PatcherUnhealthy
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: disk-full, severity: critical}
            exp_annotations:
              summary: "disk-full: the patcher cannot do its work"
              description: Its /health gives the reason.

  - name: one of several replicas is named
    interval: 1m
    input_series:
      - {series: 'st_patcher_replica_io_running{job="st-replication-patcher",instance="verify",replica="db2"}', values: '0x20'}
      - {series: 'st_patcher_replica_last_io_errno{job="st-replication-patcher",instance="verify",replica="db2"}', values: '13114x20'}
      - {series: 'st_patcher_replica_io_running{job="st-replication-patcher",instance="verify",replica="db3"}', values: '1x20'}
      - {series: 'st_patcher_replica_last_io_errno{job="st-replication-patcher",instance="verify",replica="db3"}', values: '0x20'}
      - {series: 'st_patcher_replica_io_running{job="st-replication-patcher",instance="verify",replica="db4"}', values: '0x20'}
      - {series: 'st_patcher_replica_last_io_errno{job="st-replication-patcher",instance="verify",replica="db4"}', values: '0x20'}
      - {series: 'st_patcher_healthy{job="st-replication-patcher",instance="verify"}', values: '0x20'}
      - {series: 'st_patcher_verified_tables{job="st-replication-patcher",instance="verify",replica="db3",state="differs"}', values: '2x20'}
      - {series: 'st_patcher_verified_tables{job="st-replication-patcher",instance="verify",replica="db3",state="equal"}', values: '9x20'}
    alert_rule_test:
      - eval_time: 3m
        alertname: ReplicaIoThreadFailed
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: verify, severity: critical, replica: db2}
            exp_annotations:
              summary: "db2: the IO thread has failed with error 13114"
              description: Run `st-replication-patcher status` for the message and the next step.
      - eval_time: 16m
        alertname: ReplicaThreadStopped
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: verify, severity: warning, replica: db4}
            exp_annotations:
              summary: "db4: a replication thread is not running, and shows no error"
              description: Find out who stopped it. `st-replication-patcher status` gives the statement that starts it.
      - {eval_time: 6m, alertname: PatcherUnhealthy}
      - eval_time: 1m
        alertname: ReplicaTablesDiffer
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: verify, severity: warning, replica: db3, state: differs}
            exp_annotations:
              summary: "db3: tables that differ from the source: 2"
              description: Run `st-replication-patcher verify` to list the rows, and add --repair to repair them.

  - name: a configured delay is no lag
    interval: 1m
    input_series:
      - {series: 'st_patcher_replica_lag_seconds{job="st-replication-patcher",instance="slow"}', values: '600x20'}
      - {series: 'st_patcher_replica_delay_seconds{job="st-replication-patcher",instance="slow"}', values: '0x20'}
      - {series: 'st_patcher_replica_lag_seconds{job="st-replication-patcher",instance="delayed"}', values: '3700x20'}
      - {series: 'st_patcher_replica_delay_seconds{job="st-replication-patcher",instance="delayed"}', values: '3600x20'}
    alert_rule_test:
      - {eval_time: 9m, alertname: ReplicaLagging}
      - eval_time: 11m
        alertname: ReplicaLagging
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: slow, severity: warning}
            exp_annotations:
              summary: "slow: the replica is 10m 0s further behind than it should be"
              description: Look for a large transaction or a lock that the SQL thread waits for.

  - name: errant transactions outlast an outage of the source, and not their removal
    interval: 1m
    input_series:
      - {series: 'st_patcher_replica_errant_transactions{job="st-replication-patcher",instance="unseen"}', values: '1x6 stale'}
      - {series: 'st_patcher_replica_errant_transactions{job="st-replication-patcher",instance="mended"}', values: '1x6 0x10'}
    alert_rule_test:
      - eval_time: 14m
        alertname: ReplicaHasErrantTransactions
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: unseen, severity: warning}
            exp_annotations:
              summary: "unseen: the replica has transactions that its source lacks"
              description: Run `st-replication-patcher rejoin --dry-run`.

  - name: what cannot be reached pages
    interval: 1m
    input_series:
      - {series: 'up{job="st-replication-patcher",instance="gone"}', values: '1 0x10'}
      - {series: 'up{job="st-replication-patcher",instance="well"}', values: '1x11'}
      - {series: 'st_patcher_replica_up{job="st-replication-patcher",instance="blind"}', values: '0x11'}
      - {series: 'st_patcher_healthy{job="st-replication-patcher",instance="blind"}', values: '0x11'}
      - {series: 'st_patcher_replica_up{job="st-replication-patcher",instance="well"}', values: '1x11'}
    alert_rule_test:
      - eval_time: 7m
        alertname: PatcherDown
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: gone, severity: critical}
            exp_annotations:
              summary: "gone: the patcher does not answer, so the replica is neither watched nor repaired"
              description: Check its service, and its log for the reason that it ended.
      - eval_time: 7m
        alertname: ReplicaUnreachable
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: blind, severity: critical}
            exp_annotations:
              summary: "blind: the replica's status cannot be read"
              description: Check that the server is up. The patcher's /health gives the error.
      - {eval_time: 7m, alertname: PatcherUnhealthy}

  - name: work that is left undone
    interval: 1m
    input_series:
      - {series: 'st_patcher_replica_rejoin_unfinished{job="st-replication-patcher",instance="a"}', values: '1x70'}
      - {series: 'st_patcher_replica_rejoin_unfinished{job="st-replication-patcher",instance="b"}', values: '0x70'}
      - {series: 'st_patcher_settings_hide_drift{job="st-replication-patcher",instance="a"}', values: '1x70'}
      - {series: 'st_patcher_settings_hide_drift{job="st-replication-patcher",instance="b"}', values: '1 1 0x68'}
      - {series: 'st_patcher_refused_rows{job="st-replication-patcher",instance="a"}', values: '3x70'}
      - {series: 'st_patcher_refused_rows{job="st-replication-patcher",instance="b"}', values: '3 3 0x68'}
      - {series: 'st_patcher_pending_rows{job="st-replication-patcher",instance="a"}', values: '5x70'}
      - {series: 'st_patcher_pending_rows{job="st-replication-patcher",instance="b"}', values: '5x30 0 5x38'}
      - {series: 'st_patcher_paused{job="st-replication-patcher",instance="a"}', values: '1x70'}
      - {series: 'st_patcher_paused{job="st-replication-patcher",instance="b"}', values: '1x30 0x39'}
    alert_rule_test:
      - eval_time: 1m
        alertname: ReplicaRejoinUnfinished
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: a, severity: critical}
            exp_annotations:
              summary: "a: a rejoin has not finished, so the replica's data may be wrong"
              description: Unless it is still running, run `st-replication-patcher rejoin` again.
      - eval_time: 6m
        alertname: PatcherMissesDrift
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: a, severity: warning}
            exp_annotations:
              summary: "a: a server's setting keeps the patcher from finding new drift"
              description: "`st-replication-patcher check` names the setting. Once it is changed, run `st-replication-patcher verify`."
      - eval_time: 6m
        alertname: PatcherRefusedRows
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: a, severity: warning}
            exp_annotations:
              summary: "a: rows that were refused and may still be wrong: 3"
              description: The patcher's output gives the reason and the way out for each.
      - eval_time: 65m
        alertname: PatcherRowsPending
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: a, severity: warning}
            exp_annotations:
              summary: "a: rows have been waiting for another try for an hour"
              description: SHOW PENDING in the patcher's console gives the reasons.
      - eval_time: 65m
        alertname: PatcherPaused
        exp_alerts:
          - exp_labels: {job: st-replication-patcher, instance: a, severity: warning}
            exp_annotations:
              summary: "a: repairs have been paused for an hour"
              description: RESUME in the patcher's console ends the pause.
