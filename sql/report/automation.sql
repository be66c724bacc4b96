-- What one calibration promises for each class's automated rows, or why it automates none.
SELECT * REPLACE (class::VARCHAR AS class)
FROM automation
WHERE calibration_id = $calibration_id
ORDER BY position;
