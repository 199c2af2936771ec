# Prometheus alert rules. They assume that the scrape job is named scd.
groups:
  - name: scd
    rules:
      - alert: ScdDown
        expr: up{job="scd"} == 0 or absent(up{job="scd"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: scd cannot be scraped, so nothing is known of its replication.

      - alert: ScdBehindTarget
        expr: |
          scd_replication_lag_seconds > 2 * scd_replication_target_lag_seconds
          unless ignoring (state) scd_replication_state{state="suspended"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.dimension }} is {{ $value | humanizeDuration }} behind in {{ $labels.destination }}."

      - alert: ScdSyncFailing
        expr: scd_replication_state{state="failing"} == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Syncs of {{ $labels.dimension }} to {{ $labels.destination }} keep failing. scd status has the error."

      - alert: ScdLeftSuspended
        expr: scd_replication_state{state="suspended"} == 1
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.dimension }} has been suspended in {{ $labels.destination }} for six hours."

      - alert: ScdManualLeftBehind
        expr: scd_replication_lag_seconds > 7 * 86400 and ignoring (state) scd_replication_state{state="manual"} == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.dimension }} has waited a week for scd sync to {{ $labels.destination }}. That may include erasures."

      - alert: ScdOftenLate
        expr: scd_replication_within_target_ratio < 0.95
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.dimension }} met its target lag in {{ $labels.destination }} for only {{ $value | humanizePercentage }} of the last day."

  - name: scd-store
    rules:
      - alert: ScdStoreRefusing
        expr: scd_store_damaged == 1 or scd_store_refusing_writes == 1
        labels: {severity: page}
        annotations:
          summary: "The store is damaged, or its disk is full or has failed. /readyz says which."

      - alert: ScdDiskLow
        expr: scd_store_free_bytes < 2 * scd_store_reserve_bytes
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The store's disk is near the reserve, below which writes are refused."

      - alert: ScdBackupBehind
        expr: scd_backup_lag_seconds > 2 * scd_backup_target_lag_seconds + 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "A lost disk would lose the last {{ $value | humanizeDuration }} of writes. scd status says why."

      - alert: ScdBackupFailing
        expr: scd_backup_failing == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The backup's target keeps failing. scd status has the error."

  - name: scd-derived
    rules:
      - alert: ScdDerivedUnavailable
        expr: scd_derived_state{state="unavailable"} == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.dimension }} has no result, so reads and syncs of it fail. scd status has the cause."

      - alert: ScdRefreshFailing
        expr: scd_derived_state{state="failing"} == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The refresh of {{ $labels.dimension }} keeps failing, so readers see an old result. scd status has the error."

      - alert: ScdDerivedBehindTarget
        expr: |
          scd_derived_lag_seconds > 2 * scd_derived_target_lag_seconds + 60
          and ignoring (state) sum without (state) (scd_derived_state{state=~"lagging|waiting"}) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.dimension }} is {{ $value | humanizeDuration }} behind its sources."

  - name: scd-sources
    rules:
      # Servers that share a store all report the age. To leave dimensions out, add {dimension!~"countries|units"}.
      - alert: ScdDimensionQuiet
        expr: min without (instance) (scd_last_batch_age_seconds) > 86400 unless on (job, dimension) scd_derived_state
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.dimension }} has had no batch in the last day."

      - alert: ScdSourceFailing
        expr: max without (instance) (scd_source_failing) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.source $labels.topic }} keeps failing. scd status {{ $labels.dimension }} has the error."

      - alert: ScdSourceBehind
        expr: max without (instance, dimension) (scd_source_lag_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind its database."

      - alert: ScdLogHeldBack
        expr: max without (instance, dimension) (scd_source_held_log_bytes) > 10 * 2^30
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "PostgreSQL keeps {{ $value | humanize1024 }}B of log for {{ $labels.source }}, which can fill its disk."
