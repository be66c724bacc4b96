-- Each key's true class. A key whose labels disagree, or name no class of the model, is left without one.
CREATE TEMPORARY VIEW _truth AS
SELECT
    {key_columns},
    count(*) > count(_known._position) OR min(_known._position) <> max(_known._position) AS _is_unusable,
    CASE WHEN NOT _is_unusable THEN any_value(_known._position) END AS _position,
    CASE WHEN NOT _is_unusable THEN any_value(_known._class) END AS _class
FROM _labels AS _scored
LEFT JOIN _known_labels AS _known ON _known._label = _scored._label
GROUP BY {key_columns};
