-- The new alerts that one commit fired for one run, with broken promises first. Some may have been cleared or
-- superseded since, and their messages then say so.
SELECT
    alert_history.partition_id,
    kind,
    method,
    class::VARCHAR,
    observed,
    expected,
    p_value,
    alert_history.message || if(is_current AND cleared_at IS NULL, '', ' This alert no longer stands.'),
    column_name,
    partitions,
    continues,
    group_name
FROM alert_history
JOIN runs USING (run_id)
WHERE run_id = $run_id AND fired_at = $fired_at AND continues IS NULL
ORDER BY kind NOT IN ('automation', 'coverage'), p_value, abs(observed - expected) DESC, method, class, column_name, group_name;
