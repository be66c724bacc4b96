-- Which class is under-covered, over all the nights that have labels?
WITH pooled AS (
    SELECT
        class,
        sum(labelled)::bigint AS labelled_rows,
        sum(weight * coverage) / sum(weight) AS achieved,
        sum(weight * target_coverage) / sum(weight) AS promised
    FROM coverage
    JOIN partitions USING (partition_id, run_id)
    JOIN calibration USING (calibration_id, class)
    WHERE method = 'conformal' AND group_name IS NULL AND weight > 0
    GROUP BY class
)
SELECT * FROM pooled WHERE achieved < promised ORDER BY achieved - promised;
