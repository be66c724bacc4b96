-- Each partition's current run, oldest first.
SELECT
    run_id,
    runs.partition_id,
    model_id,
    recipe_id,
    coalesce((settings ->> '$.conformal.adapt')::BOOLEAN, false) AS adapts,
    rows_scored > 0 AS has_rows,
    coalesce(rows_labelled + rows_unknown > 0, false) AS has_labels
FROM runs
LEFT JOIN _evaluations USING (run_id)
WHERE is_current
ORDER BY partition_time, run_id;
