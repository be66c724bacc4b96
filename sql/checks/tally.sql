-- How many staged rows had each outcome. _truth has at most one row for a key.
SELECT
    _truth._position AS class,
    _truth._is_unusable IS TRUE AS label_is_unusable,
    _scored.prediction = _truth._class AS point_right,
    len(_scored.credal_set) AS credal_size,
    list_contains(_scored.credal_set, _truth._class) AS credal_covered,
    len({conformal_set}) AS conformal_size,
    list_contains({conformal_set}, _truth._class) AS conformal_covered,
    count(*) AS rows
FROM _staged AS _scored
LEFT JOIN _truth ON {keys_match}
GROUP BY ALL;
