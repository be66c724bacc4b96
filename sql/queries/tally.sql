-- Counts the rows with each outcome, for each method and slice. A slice is the rows that share a prediction, a set
-- size, a single answer, a class that they were automated as, a value of conformal_was_empty or a value of a segment.
-- The slice_column NULL stands for all rows. _truth has at most one row for each key, so the join repeats no row.
WITH _outcomes AS (
    SELECT
        _truth._position AS class,
        _truth._fault AS label_fault,
        _scored.prediction,
        {automate} AS automate,
        {part} AS part,
        {conformal_was_empty} AS was_empty,
        _scored.prediction = _truth._class AS point_right,
        _credit([_scored.prediction], _truth._class)::DOUBLE AS point_credit,
        len(_scored.credal_set) AS credal_size,
        if(len(_scored.credal_set) = 1, _scored.credal_set[1], NULL) AS credal_single,
        list_contains(_scored.credal_set, _truth._class) AS credal_covered,
        _credit(_scored.credal_set, _truth._class)::DOUBLE AS credal_credit,
        len({conformal_set}) AS conformal_size,
        if(len({conformal_set}) = 1, ({conformal_set})[1], NULL) AS conformal_single,
        list_contains({conformal_set}, _truth._class) AS conformal_covered,
        _credit({conformal_set}, _truth._class)::DOUBLE AS conformal_credit,
        {segment_columns}
        {row_count} AS rows
    FROM _tallied AS _scored
    LEFT JOIN _truth ON {keys_match}
    GROUP BY ALL
),

_by_method AS (
    SELECT
        *,
        unnest(['point', 'credal', 'conformal']) AS method,
        unnest([1, credal_size, conformal_size]) AS size,
        -- A set that was filled from empty is no answer.
        unnest([NULL, credal_single::VARCHAR, if(was_empty, NULL, conformal_single::VARCHAR)]) AS single_answer,
        unnest([point_right, credal_covered, conformal_covered]) AS covered,
        unnest([point_credit, credal_credit, conformal_credit]) AS credit
    FROM _outcomes
),

_by_slice AS (
    SELECT
        *,
        unnest(
            [NULL, 'prediction', 'set_size', 'single_answer', 'automated_as', 'conformal_was_empty']
            || $segments::VARCHAR[]
        ) AS slice_column,
        unnest([
            NULL, prediction::VARCHAR, size::VARCHAR, single_answer, prediction::VARCHAR, was_empty::VARCHAR,
            {segment_values}
        ]) AS slice_value
    FROM _by_method
    WHERE size IS NOT NULL
)

SELECT
    method,
    slice_column,
    slice_value,
    -- True classes are kept apart overall, and for the job's main sets within each prediction and segment. Elsewhere it
    -- matters only whether a row has a label, so every class becomes 0 and NULL stays NULL.
    CASE
        WHEN slice_column IS NULL THEN class
        WHEN method <> if(conformal_size IS NULL, 'credal', 'conformal') THEN class * 0
        WHEN slice_column = 'prediction' OR list_contains($segments::VARCHAR[], slice_column) THEN class
        ELSE class * 0
    END AS class,
    part,
    {weighted_prediction} AS prediction,
    label_fault,
    size,
    covered,
    method = 'conformal' AND was_empty IS TRUE AS was_empty,
    credit,
    point_right,
    sum(rows)::BIGINT AS rows
FROM _by_slice
WHERE CASE slice_column
    WHEN 'set_size' THEN method <> 'point'
    WHEN 'single_answer' THEN single_answer IS NOT NULL
    WHEN 'automated_as' THEN method = 'conformal' AND automate
    WHEN 'conformal_was_empty' THEN method = 'conformal'
    ELSE true
END
GROUP BY ALL
