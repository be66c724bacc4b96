-- How many staged rows had each outcome. _truth has at most one row for a key.
SELECT
    _truth._position AS class,
    _truth._is_unusable IS TRUE AS label_is_unusable,
    1 AS point_size,
    _scored.prediction = _truth._class AS point_covered,
    _credit([_scored.prediction], _truth._class) AS point_credit,
    len(_scored.credal_set) AS credal_size,
    list_contains(_scored.credal_set, _truth._class) AS credal_covered,
    _credit(_scored.credal_set, _truth._class) AS credal_credit,
    len({conformal_set}) AS conformal_size,
    list_contains({conformal_set}, _truth._class) AS conformal_covered,
    _credit({conformal_set}, _truth._class) AS conformal_credit,
    count(*) AS rows
FROM _staged AS _scored
LEFT JOIN _truth ON {keys_match}
GROUP BY ALL;
