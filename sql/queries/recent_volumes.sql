-- The sizes of the runs that came before one. Where its partition is not a date, its own earlier runs come first.
SELECT earlier.rows_read
FROM runs AS earlier
JOIN runs AS this ON earlier.run_id < this.run_id AND earlier.partition_time < this.partition_time
WHERE this.run_id = $run_id AND earlier.status = 'finished'
    AND earlier.partition_id IN (SELECT partition_id FROM runs WHERE is_current)  -- and not withdrawn
QUALIFY earlier.run_id = max(earlier.run_id) OVER (PARTITION BY earlier.partition_id, earlier.partition_time)
ORDER BY earlier.partition_id = this.partition_id DESC, earlier.partition_time DESC
LIMIT $count;
