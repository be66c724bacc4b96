-- Adds up the counts from tally.sql. Of each segment column, it keeps only the values with the most rows.
WITH _tally AS (
    SELECT * EXCLUDE (rows), sum(rows)::BIGINT AS rows FROM ({tallies}) GROUP BY ALL
)

SELECT * EXCLUDE (slice_rows)
FROM (SELECT *, sum(rows) OVER (PARTITION BY method, slice_column, slice_value) AS slice_rows FROM _tally)
QUALIFY dense_rank() OVER (PARTITION BY method, slice_column ORDER BY slice_rows DESC, slice_value) <= $most_values
    OR list_contains($segments::VARCHAR[], slice_column) IS NOT TRUE;
