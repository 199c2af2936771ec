# scd serve --config examples/scd.yaml
# Every key is optional. Paths are relative to this file.
data: ../scd-data
grpc: 127.0.0.1:7070
http: 127.0.0.1:7080
memory: 2GiB
log_level: info
log_format: text
scrub: 24h

# store: mongodb://127.0.0.1:27017/scd
# access: access.yaml
# tls: {cert_file: cert.pem, key_file: key.pem}
# encryption_key_file: scd.key

# backup:
#   to: s3://backups/scd    # or a folder on another disk
#   lag: 1s
#   retain: 7d

parquet:
  dir: ../scd-data/parquet
  target_lag: 5s

# iceberg:
#   warehouse: s3://lake/scd    # or a folder
#   s3: {region: eu-west-1, credential_chain: true}
#   target_lag: 1m

# sources:
#   - postgres: postgres://scd@db/shop    # follows the log
#     password_file: shop-password
#     tables: [{table: public.customers, dimension: customers}]
#   - postgres: postgres://scd@db/crm     # runs a query
#     query: SELECT id, name, tier FROM accounts
#     dimension: accounts
#     key: [id]
#     every: 1h

# kafka:
#   brokers: [127.0.0.1:9092]
#   topics:
#     - {topic: shop.public.customers, dimension: customers, format: debezium}

# snowflake:
#   account: myorg-myaccount
#   user: SCD
#   private_key_file: rsa_key.p8
#   role: SCD_WRITER
#   warehouse: LOADING
#   database: ANALYTICS
#   schema: DIMENSIONS
#   target_lag: 5m
#   after_sync:
#     - ALTER DYNAMIC TABLE analytics.marts.order_margins REFRESH
#   dimensions:
#     products: {target_lag: 1h, history_table: PRODUCT_VERSIONS}
#     archive: {target_lag: manual}
