-- Did last night finish, and do the counts add up?
WITH last AS (FROM runs ORDER BY partition_time DESC, run_id DESC LIMIT 1),
attempt AS (  -- a skipped one found that the current run still stands
    SELECT runs.* FROM runs, last
    WHERE runs.partition_id = last.partition_id
        AND if(last.status = 'skipped', runs.is_current, runs.run_id = last.run_id)
)
SELECT partition_id, status, message, rows_read, predicted, rejected, rows_read = predicted + rejected AS adds_up, fired
FROM
    attempt,
    (SELECT count(*) AS predicted FROM predictions WHERE run_id = (SELECT run_id FROM attempt)),
    (SELECT count(*) AS rejected FROM rejects WHERE run_id = (SELECT run_id FROM attempt)),
    (SELECT count(*) AS fired FROM alerts WHERE run_id = (SELECT run_id FROM attempt));
