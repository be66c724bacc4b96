-- The measures of each discard that one calibration tried.
SELECT discard, chosen, labelled, coverage, determinacy, u65, u80
FROM tuning
WHERE calibration_id = $calibration_id
ORDER BY discard;
