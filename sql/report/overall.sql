-- Each run's counts for each method. `class_target` is the mean of the classes' own targets, weighted by how many
-- labelled rows each class has in the run.
SELECT
    run_id,
    method,
    any_value(scored) FILTER (coverage.class IS NULL) AS scored,
    any_value(labelled) FILTER (coverage.class IS NULL) AS labelled,
    coalesce(any_value(round(coverage.coverage * labelled)) FILTER (coverage.class IS NULL), 0)::BIGINT AS covered,
    coalesce(any_value(round(determinacy * scored)) FILTER (coverage.class IS NULL), 0)::BIGINT AS single,
    any_value(mean_size) FILTER (coverage.class IS NULL) AS mean_size,
    round(weighted_avg(target_coverage, labelled), 9) AS class_target
FROM coverage
JOIN partitions USING (run_id)
LEFT JOIN calibration ON calibration.calibration_id = partitions.calibration_id AND calibration.class = coverage.class
WHERE slice_column IS NULL
GROUP BY run_id, method;
