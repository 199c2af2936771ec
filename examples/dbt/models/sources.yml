version: 2

sources:
  - name: scd
    schema: dimensions
    tables:
      # Only DuckDB reads external_location.
      - name: customers_history
        config:
          meta:
            external_location: "read_parquet('{{ env_var('SCD_TABLES', '') }}/customers/history/*.parquet')"
      - name: products_history
        config:
          meta:
            external_location: "read_parquet('{{ env_var('SCD_TABLES', '') }}/products/history/*.parquet')"

models:
  - name: order_margins
    columns:
      - name: order_id
        data_tests: [unique, not_null] # a join by time never doubles a fact
