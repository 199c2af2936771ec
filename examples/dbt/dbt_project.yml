# Joins orders to the demo's dimensions as they were when each order was placed.
#
#   scd demo --data /tmp/demo --parquet /tmp/tables &
#   SCD_TABLES=/tmp/tables dbt build --project-dir examples/dbt --profiles-dir examples/dbt
name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    # On Snowflake the models keep themselves up to date from scd's tables.
    +materialized: "{{ 'dynamic_table' if target.type == 'snowflake' else 'table' }}"
    +snowflake_warehouse: "{{ env_var('SNOWFLAKE_WAREHOUSE', '') }}"
    +target_lag: 10 minutes

seeds:
  shop:
    +column_types:
      ordered_at: timestamp
      unit_cost: decimal(12,2)
