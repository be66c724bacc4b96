-- Did last night finish, and do the counts add up? An attempt is delivered once it has ended.
WITH last AS (SELECT * FROM runs ORDER BY partition_time DESC, run_id DESC LIMIT 1),
attempt AS (  -- a skipped one found that the current run still stands
    SELECT runs.* FROM runs
    JOIN last USING (partition_id)
    WHERE CASE WHEN last.status = 'skipped' THEN runs.is_current ELSE runs.run_id = last.run_id END
)
SELECT partition_id, status, message, rows_read, predicted, rejected, rows_read = predicted + rejected AS adds_up, fired
FROM
    attempt,
    LATERAL (
        SELECT count(*) AS predicted FROM predictions WHERE (partition_id, run_id) = (attempt.partition_id, attempt.run_id)
    ) AS predicted_rows,
    LATERAL (
        SELECT count(*) AS rejected FROM rejects WHERE (partition_id, run_id) = (attempt.partition_id, attempt.run_id)
    ) AS rejected_rows,
    LATERAL (
        SELECT count(*) AS fired FROM alerts WHERE (partition_id, run_id) = (attempt.partition_id, attempt.run_id)
    ) AS fired_alerts;
