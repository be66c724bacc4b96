-- The commonest reasons for which one partition's rows were rejected, each with an example value.
SELECT column_name, reason, count(*) AS rows, min(value) AS example
FROM reject_history
WHERE partition_id = $partition_id AND run_id = $run_id
GROUP BY column_name, reason
ORDER BY rows DESC, column_name, reason
LIMIT $most;
