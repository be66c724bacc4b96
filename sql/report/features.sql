-- One run's features, with those that moved most first.
SELECT * EXCLUDE (run_id, partition_id)
FROM feature_drift
WHERE run_id = $run_id
ORDER BY
    greatest(distance, abs(null_share - calibration_null_share), abs(unseen_share - calibration_unseen_share)) DESC,
    feature
LIMIT $most;
