-- For each night: how many rows had one conformal answer, how often it was right, and whether anything fired.
{{ config(materialized='table') }}

SELECT
    nights.partition_id,
    nights.rows_scored,
    coalesce(single.rows, 0) AS rows_automated,
    single.coverage AS right_when_automated,
    (SELECT count(*) FROM {{ source('batchcredal', 'alerts') }} AS alerts WHERE alerts.run_id = nights.run_id) AS alerts
FROM {{ source('batchcredal', 'partitions') }} AS nights
LEFT JOIN {{ source('batchcredal', 'set_sizes') }} AS single
    ON single.run_id = nights.run_id AND single.method = 'conformal' AND single.set_size = 1
