rule_files: [../../examples/alerts.yaml]
tests:
  # Two dimensions stall, and one of them is suspended.
  - interval: 1m
    input_series:
      - {series: 'scd_replication_lag_seconds{destination="s",dimension="a"}', values: 0+60x30}
      - {series: 'scd_replication_lag_seconds{destination="s",dimension="b"}', values: 0+60x30}
      - {series: 'scd_replication_target_lag_seconds{destination="s",dimension="a"}', values: 300+0x30}
      - {series: 'scd_replication_target_lag_seconds{destination="s",dimension="b"}', values: 300+0x30}
      - {series: 'scd_replication_state{destination="s",dimension="a",state="suspended"}', values: 0+0x30}
      - {series: 'scd_replication_state{destination="s",dimension="b",state="suspended"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: ScdBehindTarget, eval_time: 12m, exp_alerts: []}
      - alertname: ScdBehindTarget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, destination: s, dimension: a}
            exp_annotations: {summary: a is 20m 0s behind in s.}
      - alertname: ScdDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page, job: scd}
            exp_annotations: {summary: "scd cannot be scraped, so nothing is known of its replication."}
  # The backup's target goes down.
  - interval: 1m
    input_series:
      - {series: scd_backup_lag_seconds, values: 0+60x30}
      - {series: scd_backup_target_lag_seconds, values: 1+0x30}
      - {series: scd_backup_failing, values: 1+0x30}
    alert_rule_test:
      - {alertname: ScdBackupBehind, eval_time: 5m, exp_alerts: []}
      - alertname: ScdBackupBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: A lost disk would lose the last 10m 0s of writes. scd status says why.}
      - alertname: ScdBackupFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "The backup's target keeps failing. scd status has the error."}
  # Three derived dimensions fall behind: one is slow, one fails, and one is suspended.
  - interval: 1m
    input_series:
      - {series: 'scd_derived_lag_seconds{dimension="a"}', values: 0+60x30}
      - {series: 'scd_derived_lag_seconds{dimension="b"}', values: 0+60x30}
      - {series: 'scd_derived_lag_seconds{dimension="c"}', values: 0+60x30}
      - {series: 'scd_derived_target_lag_seconds{dimension="a"}', values: 1+0x30}
      - {series: 'scd_derived_target_lag_seconds{dimension="b"}', values: 1+0x30}
      - {series: 'scd_derived_target_lag_seconds{dimension="c"}', values: 1+0x30}
      - {series: 'scd_derived_state{dimension="a",state="lagging"}', values: 1+0x30}
      - {series: 'scd_derived_state{dimension="a",state="waiting"}', values: 0+0x30}
      - {series: 'scd_derived_state{dimension="b",state="lagging"}', values: 0+0x30}
      - {series: 'scd_derived_state{dimension="b",state="failing"}', values: 1+0x30}
      - {series: 'scd_derived_state{dimension="c",state="lagging"}', values: 0+0x30}
      - {series: 'scd_derived_state{dimension="c",state="suspended"}', values: 1+0x30}
    alert_rule_test:
      - alertname: ScdDerivedBehindTarget
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, dimension: a}
            exp_annotations: {summary: a is 10m 0s behind its sources.}
      - alertname: ScdRefreshFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: ticket, dimension: b, state: failing}
            exp_annotations:
              summary: The refresh of b keeps failing, so readers see an old result. scd status has the error.
  # Two servers report that a has gone quiet. b is fed, c is derived, and d has never had a batch.
  - interval: 1m
    input_series:
      - {series: 'scd_last_batch_age_seconds{instance="1",dimension="a"}', values: 86000+60x90}
      - {series: 'scd_last_batch_age_seconds{instance="2",dimension="a"}', values: 86000+60x90}
      - {series: 'scd_last_batch_age_seconds{instance="1",dimension="b"}', values: 86000+60x30 0+60x60}
      - {series: 'scd_last_batch_age_seconds{instance="1",dimension="c"}', values: 86000+60x90}
      - {series: 'scd_derived_state{instance="2",dimension="c",state="ok"}', values: 1+0x90}
      - {series: 'scd_last_batch_age_seconds{instance="1",dimension="d"}', values: Inf+0x90}
    alert_rule_test:
      - {alertname: ScdDimensionQuiet, eval_time: 50m, exp_alerts: []}
      - alertname: ScdDimensionQuiet
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: ticket, dimension: a}
            exp_annotations: {summary: a has had no batch in the last day.}
          - exp_labels: {severity: ticket, dimension: d}
            exp_annotations: {summary: d has had no batch in the last day.}
  # A topic fails. So does a log of two tables, which falls behind. A query fails only for a while.
  - interval: 1m
    input_series:
      - {series: 'scd_source_failing{topic="t",dimension="k"}', values: 1+0x30}
      - {series: 'scd_source_failing{source="shop",kind="postgres",dimension="a"}', values: 1+0x30}
      - {series: 'scd_source_failing{source="q",kind="query",dimension="c"}', values: 1+0x10 0+0x20}
      - {series: 'scd_source_lag_seconds{source="shop",kind="postgres",dimension="a"}', values: 0+60x30}
      - {series: 'scd_source_lag_seconds{source="shop",kind="postgres",dimension="b"}', values: 0+60x30}
      - {series: 'scd_source_held_log_bytes{source="shop",kind="postgres",dimension="a"}', values: 0+1073741824x30}
      - {series: 'scd_source_held_log_bytes{source="shop",kind="postgres",dimension="b"}', values: 0+1073741824x30}
    alert_rule_test:
      - alertname: ScdSourceFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, topic: t, dimension: k}
            exp_annotations: {summary: t keeps failing. scd status k has the error.}
          - exp_labels: {severity: ticket, source: shop, kind: postgres, dimension: a}
            exp_annotations: {summary: shop keeps failing. scd status a has the error.}
      - {alertname: ScdSourceBehind, eval_time: 15m, exp_alerts: []}
      - alertname: ScdSourceBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: ticket, source: shop, kind: postgres}
            exp_annotations: {summary: shop is 25m 0s behind its database.}
      - {alertname: ScdLogHeldBack, eval_time: 15m, exp_alerts: []}
      - alertname: ScdLogHeldBack
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page, source: shop, kind: postgres}
            exp_annotations: {summary: "PostgreSQL keeps 25GiB of log for shop, which can fill its disk."}
