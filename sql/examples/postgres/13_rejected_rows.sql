-- Why were rows rejected last night?
SELECT column_name, reason, count(*) AS rows, min(value) AS for_example
FROM rejects
WHERE partition_id = (SELECT partition_id FROM partitions WHERE is_latest)
GROUP BY column_name, reason
ORDER BY count(*) DESC, column_name, reason;
