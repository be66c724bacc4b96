sources:
  - name: batchcredal
    # PostgreSQL has only the tables that the job delivers. dbt minds an absent one only where a model reads it.
    database: "{{ 'results' if target.type == 'duckdb' else target.database }}"
    schema: "{{ env_var('BATCHCREDAL_SCHEMA', 'main' if target.type == 'duckdb' else 'churn') }}"
    tables:
      - name: partitions
        config:
          loaded_at_field: finished_at
          freshness:
            error_after: { count: 26, period: hour }
        columns:
          - name: partition_id
            data_tests: [unique, not_null]
      - name: predictions
      - name: latest_predictions
      - name: class_probabilities
      - name: vertices
      - name: review_queue
      - name: audit_sample
      - name: automation_outcomes
      - name: confusions
      - name: set_sizes
      - name: changes
      - name: changes_between
      - name: rejects
      - name: calibration_rows
      - name: coverage
      - name: coverage_by_class
      - name: feature_drift
      - name: evaluations
      - name: alerts
      - name: classes
      - name: calibration
      - name: automation
      - name: tuning
      - name: runs
