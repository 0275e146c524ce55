# promtool test rules gridmgr-alerts.test.yml
# Samples are a minute apart. A check with no exp_alerts expects silence.
rule_files: [gridmgr-alerts.yml]
tests:
  - name: gridmgr is down, whatever other targets do
    input_series:
      - {series: 'up{job="gridmgr"}', values: 1 0x10}
      - {series: 'up{job="node"}', values: 0x11}
    alert_rule_test:
      - {alertname: GridmgrDown, eval_time: 4m}
      - alertname: GridmgrDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: gridmgr}
            exp_annotations:
              summary: gridmgr does not answer, so no job is forwarded. Run `gridmgr doctor`.

  - name: a part fails for longer than a restart of the schedd takes
    input_series:
      - {series: 'gridmgr_problem{part="schedd"}', values: 1 1 0x10}
      - {series: 'gridmgr_problem{part="database"}', values: 1x12}
    alert_rule_test:
      - {alertname: GridmgrInTrouble, eval_time: 1m}
      - alertname: GridmgrInTrouble
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, part: database}
            exp_annotations:
              summary: gridmgr has a problem with its database. Run `gridmgr status`.

  - name: two restarts pass, and a third does not
    input_series:
      - {series: 'gridmgr_start_time_seconds', values: 0x4 300x4 600x4 900x80}
    alert_rule_test:
      - {alertname: GridmgrRestarting, eval_time: 12m}
      - {alertname: GridmgrRestarting, eval_time: 80m}
      - alertname: GridmgrRestarting
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: gridmgr has started 3 times in an hour. Read its log.

  - name: an outage alerts unless the CE is paused
    input_series:
      - {series: 'gridmgr_endpoint_down{endpoint="one"}', values: 1x20}
      - {series: 'gridmgr_endpoint_paused{endpoint="one"}', values: 0x20}
      - {series: 'gridmgr_endpoint_down{endpoint="two"}', values: 1x20}
      - {series: 'gridmgr_endpoint_paused{endpoint="two"}', values: 1x20}
    alert_rule_test:
      - {alertname: GridmgrEndpointDown, eval_time: 14m}
      - alertname: GridmgrEndpointDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: one}
            exp_annotations:
              summary: one is down, or refuses a credential. Run `gridmgr endpoints`.

  - name: stale status alerts unless an outage explains it
    input_series:
      - {series: 'gridmgr_oldest_status_seconds{endpoint="one"}', values: 0+60x40}
      - {series: 'gridmgr_endpoint_down{endpoint="one"}', values: 0x40}
      - {series: 'gridmgr_oldest_status_seconds{endpoint="two"}', values: 0+60x40}
      - {series: 'gridmgr_endpoint_down{endpoint="two"}', values: 1x40}
    alert_rule_test:
      - {alertname: GridmgrStatusStale, eval_time: 30m}
      - alertname: GridmgrStatusStale
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: one}
            exp_annotations:
              summary: Jobs at one have had no news for 30 minutes. Run `gridmgr probe`.

  - name: a wave of holds alerts, but not a trickle or users' own policy
    input_series:
      - {series: 'gridmgr_holds_total{cause="input"}', values: 0x20 200x30}
      - {series: 'gridmgr_holds_total{cause="output"}', values: 0+1x50}
      - {series: 'gridmgr_holds_total{cause="policy"}', values: 0+100x50}
    alert_rule_test:
      - {alertname: GridmgrManyHolds, eval_time: 19m}
      - {alertname: GridmgrManyHolds, eval_time: 45m}
      - alertname: GridmgrManyHolds
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, cause: input}
            exp_annotations:
              summary: Many jobs are being held (input). Run `gridmgr incidents`.

  - name: one internal fault is enough
    input_series:
      - {series: 'gridmgr_held_jobs{cause="internal"}', values: 0 0 1}
      - {series: 'gridmgr_held_jobs{cause="input"}', values: 9 9 9}
    alert_rule_test:
      - {alertname: GridmgrInternalFault, eval_time: 1m}
      - alertname: GridmgrInternalFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, cause: internal}
            exp_annotations:
              summary: A fault in gridmgr has held a job. Run `gridmgr jobs --cause internal`.

  - name: orphans that stay
    input_series:
      - {series: 'gridmgr_orphans{endpoint="one"}', values: 2x400}
      - {series: 'gridmgr_orphans{endpoint="two"}', values: 2x100 0x300}
    alert_rule_test:
      - {alertname: GridmgrOrphans, eval_time: 5h}
      - alertname: GridmgrOrphans
        eval_time: 6h5m
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: one}
            exp_annotations:
              summary: Ended jobs may still run at one. Run `gridmgr orphans`.

  - name: a short token alerts only if it is not renewed
    input_series:
      - {series: 'gridmgr_credential_expiry_time_seconds{endpoint="one"}', values: 1200x30}
      - {series: 'gridmgr_credential_expiry_time_seconds{endpoint="two"}', values: 1200x11 1920x11 2640x6}
    alert_rule_test:
      - {alertname: GridmgrCredentialExpiring, eval_time: 12m}
      - alertname: GridmgrCredentialExpiring
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: one}
            exp_annotations:
              summary: A credential for one is not being renewed. Run `gridmgr credentials`.
