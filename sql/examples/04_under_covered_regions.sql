-- Which region is covered least? The job needs segments = ["region"]. Nothing is promised for a segment.
SELECT slice_value AS region, sum(labelled) AS labelled_rows, sum(weight * coverage) / sum(weight) AS achieved
FROM coverage
WHERE method = 'conformal' AND slice_column = 'region' AND weight > 0
GROUP BY region
ORDER BY achieved;
