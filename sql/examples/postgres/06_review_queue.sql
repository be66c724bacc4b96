-- Which rows should a person look at first this morning? If the job has costs, deliver review_queue, which uses them.
SELECT
    customer_id,
    prediction,
    conformal_set,
    credal_set,
    round((1 - probabilities[position]::double precision)::numeric, 7) AS chance_of_error
FROM predictions
JOIN classes USING (model_id)
WHERE partition_id = (SELECT partition_id FROM partitions WHERE is_latest) AND class = prediction AND NOT automate
ORDER BY chance_of_error DESC, customer_id
LIMIT 50;
