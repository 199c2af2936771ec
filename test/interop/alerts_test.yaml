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
