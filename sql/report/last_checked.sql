-- For each class, the last of the given runs in which some of its automated rows have a label.
SELECT class::VARCHAR AS class, arg_max(partition_id, (partition_time, run_id)) AS partition_id
FROM automation_outcomes
WHERE run_id IN (SELECT unnest($runs::INTEGER[])) AND labelled > 0
GROUP BY class;
