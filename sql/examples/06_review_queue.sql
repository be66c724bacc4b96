-- Which rows should a person look at first this morning?
SELECT customer_id, credal_set, conformal_set, candidates, margin
FROM review_queue
WHERE is_latest
ORDER BY candidates DESC, margin, customer_id
LIMIT 50;
