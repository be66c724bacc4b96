-- Where can a class not be ruled out, although it is not the prediction? For "fraud", put that in place of 'leaves'.
SELECT customer_id, prediction, conformal_set, probabilities[position] AS probability
FROM predictions
JOIN classes USING (model_id)
WHERE partition_id = (SELECT partition_id FROM partitions WHERE is_latest)
    AND class = 'leaves' AND prediction <> class AND class = ANY (conformal_set)
ORDER BY probability DESC, customer_id
LIMIT 100;
