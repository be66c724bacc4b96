-- A run's classes, with their conformal thresholds if it was calibrated.
SELECT
    classes.class::VARCHAR AS class,
    target_coverage AS target,
    threshold,
    uncompleted_threshold,
    rows,
    rank,
    rows_needed,
    in_other_sets,
    is_shared
FROM classes
LEFT JOIN calibration
    ON calibration.calibration_id = $calibration_id AND calibration.position = classes.position AND group_name IS NULL
WHERE model_id = $model_id
ORDER BY classes.position;
