-- The alerts that stand, newest partition first, and in each the broken promises first.
SELECT run_id, alerts.partition_id, kind, method, class::VARCHAR AS class, message
FROM alerts
JOIN partitions USING (run_id)
ORDER BY partition_time DESC, run_id DESC, kind <> 'coverage', alerts.class IS NOT NULL, kind, p_value, message;
