-- Is the model growing less sure from night to night?
SELECT
    partition_id,
    sum(set_size * share) FILTER (method = 'credal') AS mean_credal_size,
    sum(set_size * share) FILTER (method = 'conformal') AS mean_conformal_size
FROM set_sizes
GROUP BY partition_id, partition_time
ORDER BY partition_time;
