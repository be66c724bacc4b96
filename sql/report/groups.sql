-- One calibration's thresholds within groups.
SELECT group_name, class::VARCHAR AS class, target_coverage, rows, is_shared
FROM calibration
WHERE calibration_id = $calibration_id AND group_name IS NOT NULL
ORDER BY group_name, position;
