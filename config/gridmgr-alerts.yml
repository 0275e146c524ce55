# Prometheus alert rules. They take the scrape job to be named "gridmgr".
groups:
  - name: gridmgr
    rules:
      - alert: GridmgrDown
        expr: up{job="gridmgr"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gridmgr does not answer, so no job is forwarded. Run `gridmgr doctor`.

      - alert: GridmgrInTrouble
        expr: gridmgr_problem == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gridmgr has a problem with its {{ $labels.part }}. Run `gridmgr status`.

      - alert: GridmgrRestarting
        expr: changes(gridmgr_start_time_seconds[1h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: gridmgr has started {{ $value }} times in an hour. Read its log.

      # A pause says that the downtime is known.
      - alert: GridmgrEndpointDown
        expr: gridmgr_endpoint_down == 1 unless gridmgr_endpoint_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} is down, or refuses a credential. Run `gridmgr endpoints`."

      # Keep this well above GRIDMANAGER_JOB_PROBE_INTERVAL.
      - alert: GridmgrStatusStale
        expr: gridmgr_oldest_status_seconds > 1800 unless gridmgr_endpoint_down == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs at {{ $labels.endpoint }} have had no news for 30 minutes. Run `gridmgr probe`.

      - alert: GridmgrManyHolds
        expr: increase(gridmgr_holds_total{cause!="policy"}[15m]) > 50
        labels: {severity: warning}
        annotations:
          summary: Many jobs are being held ({{ $labels.cause }}). Run `gridmgr incidents`.

      - alert: GridmgrInternalFault
        expr: gridmgr_held_jobs{cause=~"internal|worker"} > 0
        labels: {severity: warning}
        annotations:
          summary: A fault in gridmgr has held a job. Run `gridmgr jobs --cause {{ $labels.cause }}`.

      - alert: GridmgrOrphans
        expr: gridmgr_orphans > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Ended jobs may still run at {{ $labels.endpoint }}. Run `gridmgr orphans`.

      # Some tokens last only 20 minutes, so an earlier warning would never stop.
      - alert: GridmgrCredentialExpiring
        expr: gridmgr_credential_expiry_time_seconds - time() < 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A credential for {{ $labels.endpoint }} is not being renewed. Run `gridmgr credentials`.
