# dbt writes to a file of its own, and only reads the results: scores.duckdb, or a directory's catalog.duckdb.
churn_reporting:
  target: local
  outputs:
    local:
      type: duckdb
      path: reporting.duckdb
      attach:
        - path: "{{ env_var('BATCHCREDAL_RESULTS') }}"
          alias: results
          read_only: true
