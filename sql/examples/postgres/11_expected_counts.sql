-- How many customers of each class should we plan for: surely, on average, and possibly?
SELECT
    class,
    count(*) FILTER (WHERE lower_probabilities[position] > 0.5) AS surely,
    sum(probabilities[position]::double precision) AS on_average,  -- A sum of reals would lose digits.
    count(*) FILTER (WHERE class = ANY (conformal_set)) AS possibly
FROM predictions
JOIN classes USING (model_id)
WHERE partition_id = (SELECT partition_id FROM partitions WHERE is_latest)
GROUP BY class
ORDER BY class;
