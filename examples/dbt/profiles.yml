shop:
  target: parquet
  outputs:
    parquet:
      type: duckdb
      path: "{{ env_var('SCD_DUCKDB', 'shop.duckdb') }}"
      settings:
        TimeZone: UTC # the orders' times have no zone
      config_options:
        autoinstall_known_extensions: false
    snowflake: # needs dbt-snowflake
      type: snowflake
      account: "{{ env_var('SNOWFLAKE_ACCOUNT', '') }}"
      user: "{{ env_var('SNOWFLAKE_USER', '') }}"
      private_key_path: "{{ env_var('SNOWFLAKE_PRIVATE_KEY_FILE', '') }}"
      warehouse: "{{ env_var('SNOWFLAKE_WAREHOUSE', '') }}"
      database: analytics
      schema: marts
