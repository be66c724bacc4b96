-- The groups of `coverage` and `coverage_by_class`, each pooled over those of the given runs in which it is known.
WITH _groups AS (
    FROM coverage WHERE run_id IN (SELECT unnest($runs::INTEGER[]))
    UNION ALL BY NAME
    FROM coverage_by_class WHERE run_id IN (SELECT unnest($runs::INTEGER[]))
)
SELECT
    method,
    _groups.class::VARCHAR AS class,
    slice_column,
    slice_value,
    sum(scored)::BIGINT AS scored,
    coalesce(sum(round(determinacy * scored)), 0)::BIGINT AS single,
    coalesce(list(run_id) FILTER (weight > 0), []) AS run_ids,
    coalesce(sum(labelled) FILTER (weight > 0), 0)::BIGINT AS labelled,
    sum(weight) AS weight,
    sum(weight) ** 2 / sum(weight ** 2 / effective_rows) AS effective_rows,
    weighted_avg(_groups.coverage, weight) AS coverage,
    weighted_avg(accuracy, weight) AS accuracy
FROM _groups
GROUP BY method, _groups.class, slice_column, slice_value
ORDER BY method, _groups.class, slice_column, slice_value;
