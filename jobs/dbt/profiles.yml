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
    # With `--target postgres`, it reads the schema to which the job delivers, and writes to one of its own.
    postgres:
      type: postgres
      host: "{{ env_var('PGHOST') }}"
      port: "{{ env_var('PGPORT', '5432') | as_number }}"
      user: "{{ env_var('PGUSER') }}"
      password: "{{ env_var('DBT_ENV_SECRET_PASSWORD', '') }}"
      dbname: "{{ env_var('PGDATABASE') }}"
      schema: reporting
