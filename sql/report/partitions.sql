-- Each current run, what it promised and what became of its labels, oldest first.
SELECT
    run_id,
    runs.partition_id,
    partition_time,
    model_id,
    calibration_id,
    finished_at,
    rows_scored,
    rows_rejected,
    rows_automated,
    discard,
    rows_conflicting,
    rows_unknown,
    rows_in_calibration,
    unknown_labels,
    looks_trained_on,
    (settings ->> '$.credal.discard') = 'auto' AS is_tuned,
    settings ->> '$.credal.tune' AS tune,
    (settings ->> '$.conformal.coverage')::DOUBLE AS target,
    (settings ->> '$.conformal.per_class')::BOOLEAN AS per_class,
    coalesce((settings ->> '$.conformal.adapt')::BOOLEAN, false) AS adapts,
    settings::VARCHAR AS settings
FROM runs
JOIN evaluations USING (run_id)
ORDER BY partition_time, run_id;
