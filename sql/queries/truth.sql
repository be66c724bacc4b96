-- The true class of each key. Where its labels cannot be used, the position is NULL and _fault says why. A label that
-- is no class of the model has the position -1 and no class, so that every answer misses it.
CREATE OR REPLACE TEMPORARY VIEW _truth AS
SELECT
    {key_columns},
    CASE
        WHEN bool_or(_in_calibration) THEN 'calibration'
        WHEN count(_known._position) = 0 THEN 'unknown'
        WHEN count(*) > count(_known._position) OR min(_known._position) <> max(_known._position) THEN 'conflicting'
    END AS _fault,
    CASE WHEN _fault IS NULL THEN any_value(_known._position) WHEN _fault = 'unknown' THEN -1 END AS _position,
    CASE WHEN _fault IS NULL THEN any_value(_known._class) END AS _class
FROM (SELECT *, {in_calibration} AS _in_calibration FROM {labels} AS _truth) AS _scored
LEFT JOIN _known_labels AS _known ON _known._label = _scored._label
GROUP BY {key_columns};
