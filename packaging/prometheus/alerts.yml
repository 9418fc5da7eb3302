# Alerts on st-replication-patcher and the replicas that it watches. Add this file to rule_files,
# and name the scrape job st-replication-patcher. `promtool test rules alerts.test.yml` tests it.
groups:
  - name: st-replication-patcher-replica
    rules:
      - alert: ReplicaSqlThreadFailed
        expr: st_patcher_replica_last_sql_errno > 0 and st_patcher_replica_sql_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: the SQL thread is stopped on error {{ $value | printf \"%.0f\" }}"
          description: See the patcher's output. To repair the cause, stop its service and run `st-replication-patcher --resume`.

      - alert: ReplicaIoThreadFailed
        expr: st_patcher_replica_last_io_errno > 0 and st_patcher_replica_io_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: the IO thread has failed with error {{ $value | printf \"%.0f\" }}"
          description: Run `st-replication-patcher status` for the message and the next step.

      - alert: ReplicaThreadStopped
        expr: >-
          (st_patcher_replica_sql_running == 0 and st_patcher_replica_last_sql_errno == 0)
          or (st_patcher_replica_io_running == 0 and st_patcher_replica_last_io_errno == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: a replication thread is not running, and shows no error"
          description: Find out who stopped it. `st-replication-patcher status` gives the statement that starts it.

      - alert: ReplicaUnreachable
        expr: st_patcher_replica_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: the replica's status cannot be read"
          description: Check that the server is up. The patcher's /health gives the error.

      - alert: ReplicaLagging
        expr: st_patcher_replica_lag_seconds - st_patcher_replica_delay_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: the replica is {{ $value | humanizeDuration }} further behind than it should be"
          description: Look for a large transaction or a lock that the SQL thread waits for.

      - alert: ReplicaHasErrantTransactions
        # The figure is absent while the source cannot be reached, which must not end the alert.
        expr: last_over_time(st_patcher_replica_errant_transactions[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: the replica has transactions that its source lacks"
          description: Run `st-replication-patcher rejoin --dry-run`.

      - alert: ReplicaRejoinUnfinished
        expr: st_patcher_replica_rejoin_unfinished == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: a rejoin has not finished, so the replica's data may be wrong"
          description: Unless it is still running, run `st-replication-patcher rejoin` again.

      - alert: ReplicaTablesDiffer
        expr: st_patcher_verified_tables{state="differs"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.replica $labels.instance }}: tables that differ from the source: {{ $value }}"
          description: Run `st-replication-patcher verify` to list the rows, and add --repair to repair them.

  - name: st-replication-patcher
    rules:
      - alert: PatcherDown
        expr: up{job="st-replication-patcher"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: the patcher does not answer, so the replica is neither watched nor repaired"
          description: Check its service, and its log for the reason that it ended.

      - alert: PatcherUnhealthy
        # A failure of the replica has an alert of its own.
        expr: >-
          st_patcher_healthy == 0 unless on (job, instance) (
            st_patcher_replica_up == 0
            or (st_patcher_replica_last_sql_errno > 0 and st_patcher_replica_sql_running == 0)
            or (st_patcher_replica_last_io_errno > 0 and st_patcher_replica_io_running == 0)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: the patcher cannot do its work"
          description: Its /health gives the reason.

      - alert: PatcherMissesDrift
        expr: st_patcher_settings_hide_drift == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: a server's setting keeps the patcher from finding new drift"
          description: "`st-replication-patcher check` names the setting. Once it is changed, run `st-replication-patcher verify`."

      - alert: PatcherRefusedRows
        expr: st_patcher_refused_rows > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: rows that were refused and may still be wrong: {{ $value }}"
          description: The patcher's output gives the reason and the way out for each.

      - alert: PatcherRowsPending
        expr: st_patcher_pending_rows > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: rows have been waiting for another try for an hour"
          description: SHOW PENDING in the patcher's console gives the reasons.

      - alert: PatcherPaused
        expr: st_patcher_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: repairs have been paused for an hour"
          description: RESUME in the patcher's console ends the pause.
