-- A run's classes, with their targets if it was calibrated.
SELECT classes.class::VARCHAR AS class, target_coverage AS target, coalesce(rank = 0, false) AS is_in_every_set
FROM classes
LEFT JOIN calibration ON calibration.calibration_id = $calibration_id AND calibration.position = classes.position
WHERE model_id = $model_id
ORDER BY classes.position;
