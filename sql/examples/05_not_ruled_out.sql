-- Where can a class not be ruled out, although it is not the prediction? For "fraud", put that in place of 'leaves'.
SELECT customer_id, prediction, conformal_set, probabilities[position] AS probability
FROM latest_predictions
JOIN classes USING (model_id)
WHERE class = 'leaves' AND prediction <> class AND list_contains(conformal_set, class)
ORDER BY probability DESC, customer_id
LIMIT 100;
