-- The table `partitions` of a target, which may hold partitions that the store has pruned. Its rows are the store's
-- for the partitions that are being delivered, and the target's own, in _held, for the others.
SELECT * REPLACE (
    lead(partition_id) OVER by_time IS NULL AS is_latest,
    lag(partition_id) OVER by_time AS earlier_partition_id
)
FROM (
    FROM partitions WHERE {is_delivered}
    UNION ALL BY NAME
    SELECT {held_columns} FROM _held WHERE NOT {is_delivered}
)
WINDOW by_time AS (ORDER BY partition_time, run_id)
