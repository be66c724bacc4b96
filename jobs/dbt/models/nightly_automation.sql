-- For each night and class: how many rows were automated, how often they were wrong, and whether that raised an alert.
{{ config(materialized='table') }}

SELECT
    outcomes.partition_id,
    outcomes.class,
    outcomes.rows AS rows_automated,
    outcomes.share,
    outcomes.labelled,
    outcomes.error,
    outcomes.max_error,
    alerts.run_id IS NOT NULL AS has_alert
FROM {{ source('batchcredal', 'automation_outcomes') }} AS outcomes
LEFT JOIN {{ source('batchcredal', 'alerts') }} AS alerts
    ON alerts.partition_id = outcomes.partition_id
    AND alerts.run_id = outcomes.run_id
    AND alerts.kind = 'automation'
    AND alerts.class = outcomes.class
