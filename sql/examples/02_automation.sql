-- What share can be automated, and how often is that share right?
SELECT partition_id, method, share AS automated, coverage AS right_when_automated, labelled
FROM set_sizes
WHERE set_size = 1
ORDER BY partition_time DESC, method;
