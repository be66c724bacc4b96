-- Every run, finished or not. Its message and process are left out, because they name paths and hosts.
SELECT run_id, partition_id, partition_time, started_at
FROM runs
ORDER BY run_id;
