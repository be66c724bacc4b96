-- The ungrouped thresholds of the given runs, for the classes whose thresholds have moved most.
SELECT class::VARCHAR AS class, list(partition_id ORDER BY partition_time, run_id) AS partitions,
    list(round(threshold::DOUBLE, 7) ORDER BY partition_time, run_id) AS thresholds
FROM partitions
JOIN calibration USING (calibration_id)
WHERE run_id IN (SELECT unnest($runs::INTEGER[])) AND group_name IS NULL
GROUP BY class
ORDER BY max(threshold) - min(threshold) DESC, class
LIMIT $most;
