-- Whose prediction changed overnight, from what to what? NULL is a customer who is new, or gone.
WITH latest AS (SELECT * FROM partitions WHERE is_latest AND earlier_partition_id IS NOT NULL),
tonight AS (SELECT customer_id, prediction FROM predictions WHERE partition_id = (SELECT partition_id FROM latest)),
earlier AS (
    SELECT customer_id, prediction AS earlier_prediction
    FROM predictions
    WHERE partition_id = (SELECT earlier_partition_id FROM latest)
)
SELECT earlier_prediction, prediction, count(*) AS customers
FROM tonight
FULL JOIN earlier USING (customer_id)
WHERE prediction IS DISTINCT FROM earlier_prediction
GROUP BY earlier_prediction, prediction
ORDER BY customers DESC, earlier_prediction, prediction;
