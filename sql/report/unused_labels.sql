-- How many labelled rows the given runs' evaluations left out, for each reason.
SELECT
    coalesce(sum(rows_conflicting), 0)::BIGINT AS conflicting,
    coalesce(sum(rows_unknown), 0)::BIGINT AS unknown,
    coalesce(sum(rows_in_calibration), 0)::BIGINT AS in_calibration
FROM evaluations
WHERE run_id IN (SELECT unnest($runs::INTEGER[]));
