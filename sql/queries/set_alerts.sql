-- Replaces the standing alerts of a run with those in _fired. An alert that is in both keeps the time at which it first
-- fired, and one that is not in _fired is marked as cleared.
MERGE INTO alert_history AS known
USING _fired
ON known.run_id = $run_id
    AND known.cleared_at IS NULL
    AND known.kind = _fired.kind
    AND known.method IS NOT DISTINCT FROM _fired.method
    AND known.class::VARCHAR IS NOT DISTINCT FROM _fired.class_name
    AND known.column_name IS NOT DISTINCT FROM _fired.column_name
    AND known.group_name IS NOT DISTINCT FROM _fired.group_name
WHEN MATCHED THEN UPDATE SET
    observed = _fired.observed,
    expected = _fired.expected,
    p_value = _fired.p_value,
    message = _fired.message,
    partitions = _fired.partitions,
    -- More labels can make an alert that only continued another one new, and it is then reported.
    fired_at = if(known.continues IS NOT NULL AND _fired.continues IS NULL, $now, known.fired_at),
    -- An alert that was new stays so, or it might never be reported.
    continues = if(known.continues IS NULL, NULL, _fired.continues)
WHEN NOT MATCHED BY SOURCE AND known.run_id = $run_id AND known.cleared_at IS NULL THEN UPDATE SET cleared_at = $now
WHEN NOT MATCHED THEN INSERT VALUES (
    $run_id, $partition_id, _fired.kind, _fired.method, _fired.class_name,
    _fired.observed, _fired.expected, _fired.p_value, _fired.message, $now, NULL,
    _fired.column_name, _fired.partitions, _fired.continues, _fired.group_name
);
