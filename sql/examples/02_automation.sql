-- How many rows were automated as each class, and how often were they wrong?
SELECT partition_id, class, rows, share, labelled, error, error_high, max_error
FROM automation_outcomes
ORDER BY partition_time DESC, class;
