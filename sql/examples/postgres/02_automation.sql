-- How many rows were automated as each class, and how often were they wrong?
SELECT partition_id, class, rows, share, labelled, error, error_high, max_error
FROM automation_outcomes
JOIN partitions USING (partition_id, run_id)
ORDER BY partition_time DESC, class;
