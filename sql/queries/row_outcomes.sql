-- What became of each of one job's rows, for comparing it with another job's. Classes are text, since two models may
-- hold them in different types.
CREATE OR REPLACE TEMPORARY TABLE {table} AS
SELECT
    row({key_columns}) AS key,
    {part} AS part,
    _truth._fault IS NOT DISTINCT FROM 'calibration' AS is_calibration_row,
    _truth._position IS NOT NULL AS is_labelled,
    _truth._class::VARCHAR AS true_class,
    _scored.conformal_group AS group_name,
    _scored.prediction::VARCHAR AS prediction,
    list_sort({main_set}::VARCHAR[]) AS classes,
    coalesce(list_contains({main_set}, _truth._class), false) AS is_covered,
    {automate} AS automate,
    _scored.prediction IS DISTINCT FROM _truth._class AS is_wrong
FROM _tallied AS _scored
LEFT JOIN _truth ON {keys_match};
