-- Why were rows rejected last night?
SELECT column_name, reason, count(*) AS rows, min(value) AS for_example
FROM rejects
WHERE run_id = (SELECT run_id FROM partitions WHERE is_latest)
GROUP BY ALL
ORDER BY rows DESC, column_name, reason;
