-- Which rows should a person look at first this morning?
SELECT customer_id, prediction, conformal_set, credal_set, expected_cost
FROM review_queue
WHERE is_latest
ORDER BY expected_cost DESC, customer_id
LIMIT 50;
