-- Which class is under-covered, over all the nights that have labels?
SELECT
    class,
    sum(labelled) AS labelled_rows,
    sum(labelled * coverage) / sum(labelled) AS achieved,
    sum(labelled * target_coverage) / sum(labelled) AS promised
FROM coverage
JOIN partitions USING (run_id)
JOIN calibration USING (calibration_id, class)
WHERE method = 'conformal'
GROUP BY class
HAVING achieved < promised
ORDER BY achieved - promised;
