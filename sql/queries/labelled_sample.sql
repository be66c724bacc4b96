-- The labelled rows of each part whose keys have the lowest hashes. Such samples of a run's pieces can be merged.
SELECT
    {part} AS part,
    _scored.prediction::VARCHAR AS answer,
    hash($salt, {key_columns}) AS hashed,
    _truth._class AS class,
    _scored.prediction,
    {sampled_columns}
FROM _tallied AS _scored
JOIN _truth ON {keys_match}
WHERE _truth._position IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY {part} ORDER BY hash($salt, {key_columns})) <= $most;
