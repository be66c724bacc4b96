-- The conformal sets' coverage in each calendar month of the given runs, overall and for each class with a promise.
SELECT
    strftime(partition_time, '%Y-%m') AS month,
    coverage.class::VARCHAR AS class,
    weighted_avg(coalesce(target_coverage, (settings ->> '$.conformal.coverage')::DOUBLE), weight) AS target,
    sum(labelled)::BIGINT AS labelled,
    sum(weight) ** 2 / sum(weight ** 2 / effective_rows) AS effective_rows,
    weighted_avg(coverage.coverage, weight) AS coverage
FROM coverage
JOIN runs USING (run_id)
LEFT JOIN calibration
    ON calibration.calibration_id = runs.calibration_id AND calibration.class = coverage.class AND group_name IS NULL
WHERE run_id IN (SELECT unnest($runs::INTEGER[])) AND method = 'conformal' AND slice_column IS NULL AND weight > 0
    AND (coverage.class IS NULL OR (settings ->> '$.conformal.per_class')::BOOLEAN)
GROUP BY month, coverage.class
ORDER BY month, coverage.class;
