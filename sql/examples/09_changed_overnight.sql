-- Whose prediction changed overnight, from what to what? NULL is a customer who is new, or gone.
SELECT earlier_prediction, prediction, count(*) AS customers
FROM changes
WHERE is_latest AND change <> 'sets'
GROUP BY ALL
ORDER BY customers DESC, earlier_prediction, prediction;
