version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - lll
    - misspell
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    lll:
      line-length: 120
    nolintlint:
      allow-unused: true # whether staticcheck sees a deprecation depends on its cache
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # Imports point one way: cmd to server and ingest, server to replicate, all to engine, and it to its parts.
        engine:
          files: ["**/engine/**"]
          deny:
            - {pkg: github.com/scd/scd/server, desc: the engine imports only its parts}
            - {pkg: github.com/scd/scd/replicate, desc: the engine imports only its parts}
            - {pkg: github.com/scd/scd/gen, desc: the engine knows no protobuf}
            - {pkg: github.com/scd/scd/internal/apijson, desc: the engine knows no protobuf}
            - {pkg: google.golang.org, desc: the engine knows no protobuf}
            - {pkg: database/sql, desc: the engine knows no SQL}
        schema:
          files: ["**/engine/schema/**"]
          deny:
            - {pkg: github.com/scd/scd/engine, desc: schema is the bottom layer}
        timeline:
          files: ["**/engine/timeline/**"]
          deny:
            - {pkg: github.com/scd/scd/engine$, desc: a part does not import the whole}
            - {pkg: github.com/scd/scd/engine/store, desc: timeline does no I/O}
            - {pkg: os, desc: timeline does no I/O}
            - {pkg: time, desc: timeline has no clock}
        store:
          files: ["**/engine/store/**", "!$test"]
          deny:
            - {pkg: github.com/scd/scd/engine$, desc: a part does not import the whole}
            - {pkg: github.com/scd/scd/engine/schema, desc: a store does not know what records mean}
            - {pkg: github.com/scd/scd/engine/timeline, desc: a store does not know what records mean}
        server:
          files: ["**/server/**"]
          deny:
            - {pkg: github.com/scd/scd/replicate/, desc: only cmd chooses the destinations}
        replicate:
          files: ["**/replicate/**"]
          deny:
            - {pkg: github.com/scd/scd/server, desc: the server calls the replicator and not the reverse}
            - {pkg: github.com/scd/scd/gen, desc: destinations know no protobuf}
        derive:
          files: ["**/derive/**", "**/query/**", "!$test"]
          deny:
            - {pkg: github.com/scd/scd/server, desc: the server calls these and not the reverse}
            - {pkg: github.com/scd/scd/replicate, desc: only cmd joins them}
            - {pkg: github.com/scd/scd/gen, desc: they know no protobuf}
        ingest:
          files: ["**/ingest/**", "!$test"]
          deny:
            - {pkg: github.com/scd/scd/server, desc: only cmd joins them}
            - {pkg: github.com/scd/scd/replicate, desc: only cmd joins them}
        client:
          files: ["**/client/**", "!$test"]
          deny:
            - {pkg: github.com/scd/scd/server, desc: a user's build holds only the client}
            - {pkg: github.com/scd/scd/replicate, desc: a user's build holds only the client}
            - {pkg: github.com/scd/scd/internal/ingest, desc: a user's build holds only the client}
            - {pkg: github.com/scd/scd/engine, desc: a user's build holds only the client}
        wiring:
          files: ["$all", "!$test", "!**/cmd/**", "!**/internal/testutil/teststore/**"]
          deny:
            - {pkg: github.com/scd/scd/engine/store/mongostore$, desc: only cmd chooses a store}
            - {pkg: github.com/scd/scd/engine/store/badgerstore, desc: only cmd chooses a store}
        # Each outside system has one importer.
        badger:
          files: ["$all", "!**/engine/store/badgerstore/**"]
          deny:
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore imports Badger}
        mongodb:
          files: ["$all", "!**/engine/store/mongostore/**", "!**/internal/testutil/mongotest/**"]
          deny:
            - {pkg: go.mongodb.org, desc: only mongostore imports the driver}
        snowflake:
          files: ["$all", "!**/internal/snowflakeconn/**"]
          deny:
            - {pkg: github.com/snowflakedb, desc: only internal/snowflakeconn imports the driver}
        kafka:
          files: ["$all", "!$test", "!**/internal/ingest/kafka/**"]
          deny:
            - {pkg: github.com/twmb/franz-go, desc: only internal/ingest/kafka imports franz-go}
        avro:
          files: ["$all", "!$test", "!**/internal/ingest/avro/**"]
          deny:
            - {pkg: github.com/twmb/avro, desc: only internal/ingest/avro imports the Avro library}
        pglogrepl:
          files: ["$all", "!**/internal/ingest/postgres/**"]
          deny:
            - {pkg: github.com/jackc/pglogrepl, desc: only internal/ingest/postgres reads PostgreSQL's log}
        parquet:
          files: ["$all", "!**/internal/format/parquet/**"]
          deny:
            - {pkg: github.com/parquet-go, desc: only internal/format/parquet imports parquet-go}
        iceberg:
          files: ["$all", "!$test", "!**/replicate/iceberg/**", "!**/test/bench/**"]
          deny:
            - {pkg: github.com/apache/iceberg-go, desc: only replicate/iceberg imports iceberg-go}
        aws:
          # replicate/iceberg names a type of the SDK, to keep its REST client from the credential chain.
          files: ["$all", "!**/internal/objectstore/**", "!**/replicate/iceberg/rest.go"]
          deny:
            - {pkg: github.com/aws, desc: only internal/objectstore imports the AWS SDK}
        postgres:
          files: ["$all", "!**/server/internal/postgres/**"]
          deny:
            - {pkg: github.com/jeroenrinzema/psql-wire, desc: only server/internal/postgres imports psql-wire}
        duckdb:
          files: ["$all", "!**/query/worker/**", "!**/internal/testutil/ducktest/**", "!**/test/bench/**"]
          deny:
            - {pkg: github.com/duckdb, desc: only the query worker and ducktest import DuckDB}
        worker:
          files: ["$all", "!$test", "!**/cmd/scd/main.go"]
          deny:
            - {pkg: github.com/scd/scd/query/worker, desc: only main links DuckDB}
        cgo:
          files: ["$all", "!$test", "!**/internal/testutil/snowflaketest/**", "!**/test/bench/**"]
          deny:
            - {pkg: github.com/scd/scd/internal/testutil/ducktest, desc: the product builds without cgo}
            - {pkg: github.com/scd/scd/internal/testutil/snowflaketest, desc: the product builds without cgo}
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/scd/scd]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
