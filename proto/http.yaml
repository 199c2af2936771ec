# The HTTP routes. They stand apart so that the protos import only the well-known types.
type: google.api.Service
config_version: 3
http:
  rules:
    - selector: scd.v1.DimensionService.ApplyDimension
      put: /v1/dimensions/{dimension}
      body: definition
    - selector: scd.v1.DimensionService.GetDimension
      get: /v1/dimensions/{dimension}
      response_body: definition
    - selector: scd.v1.DimensionService.ListDimensions
      get: /v1/dimensions
    - selector: scd.v1.DimensionService.DropDimension
      delete: /v1/dimensions/{dimension}
    - selector: scd.v1.DimensionService.Refresh
      post: /v1/dimensions/{dimension}:refresh
      body: "*"
      additional_bindings:
        - post: /v1/dimensions:refresh
          body: "*"
    - selector: scd.v1.DimensionService.Upsert
      post: /v1/dimensions/{dimension}:upsert
      body: "*"
    - selector: scd.v1.DimensionService.Write
      post: /v1/write
      body: "*"
    - selector: scd.v1.DimensionService.Delete
      post: /v1/dimensions/{dimension}:delete
      body: "*"
    - selector: scd.v1.DimensionService.Snapshot
      post: /v1/dimensions/{dimension}:snapshot
      body: "*"
    - selector: scd.v1.DimensionService.Truncate
      post: /v1/dimensions/{dimension}:truncate
      body: "*"
    - selector: scd.v1.DimensionService.Get
      get: /v1/dimensions/{dimension}/row
    - selector: scd.v1.DimensionService.Lookup
      post: /v1/dimensions/{dimension}:lookup
      body: "*"
    - selector: scd.v1.DimensionService.Scan
      get: /v1/dimensions/{dimension}/rows
    - selector: scd.v1.DimensionService.History
      get: /v1/dimensions/{dimension}/history
    - selector: scd.v1.DimensionService.Count
      get: /v1/dimensions/{dimension}/count
    - selector: scd.v1.DimensionService.Export
      get: /v1/dimensions/{dimension}/export
    - selector: scd.v1.DimensionService.Explain
      get: /v1/dimensions/{dimension}/explain
    - selector: scd.v1.DimensionService.ListChanges
      get: /v1/dimensions/{dimension}/changes
    - selector: scd.v1.DimensionService.ListBatches
      get: /v1/dimensions/{dimension}/batches
    - selector: scd.v1.DimensionService.ListAffected
      get: /v1/dimensions/{dimension}/affected
    - selector: scd.v1.DimensionService.Diff
      get: /v1/dimensions/{dimension}/diff
    - selector: scd.v1.DimensionService.Watch
      get: /v1/dimensions/{dimension}/watch
    - selector: scd.v1.DimensionService.Revert
      post: /v1/dimensions/{dimension}:revert
      body: "*"
    - selector: scd.v1.DimensionService.Erase
      post: /v1/dimensions/{dimension}:erase
      body: "*"
    - selector: scd.v1.DimensionService.ImportSuppressions
      post: /v1/dimensions/{dimension}:suppress
      body: "*"
    - selector: scd.v1.ReplicationService.Sync
      post: /v1/dimensions/{dimension}:sync
      body: "*"
      additional_bindings:
        - post: /v1/dimensions:sync
          body: "*"
    - selector: scd.v1.ReplicationService.Suspend
      post: /v1/dimensions/{dimension}:suspend
      body: "*"
      additional_bindings:
        - post: /v1/dimensions:suspend
          body: "*"
    - selector: scd.v1.ReplicationService.Resume
      post: /v1/dimensions/{dimension}:resume
      body: "*"
      additional_bindings:
        - post: /v1/dimensions:resume
          body: "*"
    - selector: scd.v1.ReplicationService.Verify
      post: /v1/dimensions/{dimension}:verify
      body: "*"
      additional_bindings:
        - post: /v1/dimensions:verify
          body: "*"
    - selector: scd.v1.ReplicationService.RunSource
      post: /v1/sources/{source}:run
      body: "*"
    - selector: scd.v1.ReplicationService.Status
      get: /v1/dimensions/{dimension}/status
      additional_bindings:
        - get: /v1/status
    - selector: scd.v1.StoreService.Check
      post: /v1/store:check
      body: "*"
    - selector: scd.v1.QueryService.Query
      post: /v1/query
      body: "*"
