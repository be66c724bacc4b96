-- Each run's figures for each method. `single` leaves out the sets that were filled from empty. `class_target` is the
-- mean of the classes' own targets, weighted by the run's mix of classes.
WITH _rows AS (
    SELECT *, slice_column IS NULL AND coverage.class IS NULL AS is_overall, round(determinacy * scored) AS of_one
    FROM coverage
    JOIN partitions USING (run_id)
    LEFT JOIN calibration
        ON calibration.calibration_id = partitions.calibration_id AND calibration.class = coverage.class
        AND group_name IS NULL
    WHERE slice_column IS NULL OR (slice_column = 'conformal_was_empty' AND slice_value = 'true')
)
SELECT
    run_id,
    method,
    any_value(scored) FILTER (is_overall) AS scored,
    any_value(labelled) FILTER (is_overall) AS labelled,
    any_value(weight) FILTER (is_overall) AS weight,
    any_value(effective_rows) FILTER (is_overall) AS effective_rows,
    any_value(coverage) FILTER (is_overall) AS coverage,
    coalesce(any_value(scored) FILTER (slice_column IS NOT NULL), 0) AS were_empty,
    coalesce(sum(if(is_overall, of_one, -of_one)) FILTER (is_overall OR slice_column IS NOT NULL), 0)::BIGINT AS single,
    any_value(mean_size) FILTER (is_overall) AS mean_size,
    round(weighted_avg(target_coverage, weight), 9) AS class_target
FROM _rows
GROUP BY run_id, method;
