-- What would last night's sets be at a coverage of 0.97? A set is empty where no class reaches its threshold.
SELECT customer_id, list_sort(coalesce(list(class) FILTER (p_value > 1 - 0.97), [])) AS conformal_set
FROM class_probabilities
WHERE is_latest
GROUP BY customer_id
ORDER BY customer_id;
