-- Each current run and what it promised, oldest first. `promise` is the same for runs that may be pooled.
SELECT
    run_id,
    partition_id,
    partition_time,
    model_id,
    calibration_id,
    finished_at,
    rows_scored,
    rows_rejected,
    rows_automated,
    discard,
    (settings ->> '$.credal.discard') = 'auto' AS is_tuned,
    settings ->> '$.credal.tune' AS tune,
    (settings ->> '$.conformal.coverage')::DOUBLE AS target,
    (settings ->> '$.conformal.per_class')::BOOLEAN AS per_class,
    (settings ->> '$.alerts.coverage')::BOOLEAN AS is_coverage_checked,
    [
        model_id,
        (calibration_id IS NULL)::VARCHAR,
        settings ->> '$.credal',
        settings ->> '$.conformal',
        settings ->> '$.automation.max_error',
        settings ->> '$.automation.class_max_error'
    ] AS promise
FROM runs
WHERE is_current
ORDER BY partition_time, run_id;
