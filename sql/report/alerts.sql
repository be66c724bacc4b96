-- The alerts of the current runs, newest partition first. Within a partition, broken promises come first.
SELECT run_id, alerts.partition_id, kind, method, class::VARCHAR AS class, column_name, group_name, continues, message,
    abs(observed - expected) AS gap
FROM alerts
JOIN partitions USING (run_id)
ORDER BY
    partition_time DESC,
    run_id DESC,
    kind NOT IN ('automation', 'coverage'),
    alerts.class IS NOT NULL,
    kind,
    p_value,
    message;
