-- Which region is covered least? The job needs segments = ["region"]. Nothing is promised for a segment.
SELECT slice_value AS region, sum(labelled) AS labelled_rows, sum(labelled * coverage) / sum(labelled) AS achieved
FROM coverage
WHERE method = 'conformal' AND slice_column = 'region' AND labelled > 0
GROUP BY region
ORDER BY achieved;
