-- The number of rows read by the runs before a given run, latest first, for the volume alert. If the run's partition is
-- not a date, the earlier runs of that same partition come before all others.
SELECT earlier.rows_read
FROM runs AS earlier
JOIN runs AS this ON earlier.run_id < this.run_id AND earlier.partition_time < this.partition_time
WHERE this.run_id = $run_id AND earlier.status = 'finished'
    AND earlier.partition_id IN (SELECT partition_id FROM runs WHERE is_current)  -- leaves out pruned partitions
QUALIFY earlier.run_id = max(earlier.run_id) OVER (PARTITION BY earlier.partition_id, earlier.partition_time)
ORDER BY earlier.partition_id = this.partition_id DESC, earlier.partition_time DESC
LIMIT $count;
