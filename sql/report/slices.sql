-- The shares in `coverage`, turned back into counts of rows and summed over the given runs.
SELECT
    method,
    coverage.class::VARCHAR AS class,
    slice_column,
    slice_value,
    sum(scored)::BIGINT AS scored,
    sum(labelled)::BIGINT AS labelled,
    coalesce(sum(round(coverage.coverage * labelled)), 0)::BIGINT AS covered,
    coalesce(sum(round(accuracy * labelled)), 0)::BIGINT AS point_right,
    coalesce(sum(round(determinacy * scored)), 0)::BIGINT AS single
FROM coverage
WHERE run_id IN (SELECT unnest($runs::INTEGER[]))
GROUP BY method, coverage.class, slice_column, slice_value
ORDER BY method, coverage.class, slice_column, slice_value;
