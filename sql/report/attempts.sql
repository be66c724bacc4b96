-- Without their messages and processes, which name paths and hosts.
SELECT run_id, partition_id, partition_time, started_at
FROM runs
ORDER BY run_id;
