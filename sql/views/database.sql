-- The rows of a DuckDB store, unpacked. A directory has the same views over its files.

-- Each row with its packed results. Votes hold their own rows, since a join of rows to votes would read every run: a
-- filter such as run_id = (SELECT ...) reaches only one side of a join.
CREATE OR REPLACE VIEW _results AS
FROM _scored
UNION ALL BY NAME
SELECT * REPLACE ({unnested_columns}) FROM _votes;

CREATE OR REPLACE VIEW prediction_history AS
SELECT
    {carried_columns},
    _scored.run_id,
    _scored.partition_id,
    _runs.model_id,
    {result_columns}
FROM (
    SELECT
        *,
        coalesce(_reference, probabilities) AS reference,
        list_transform(_bounds, lambda _packed: _packed >> 48) AS _bounded,
        list_transform(_bounds, lambda _packed: (((_packed >> 24) & 16777215) / 1e7)::FLOAT) AS _lower,
        list_transform(_bounds, lambda _packed: ((_packed & 16777215) / 1e7)::FLOAT) AS _upper
    FROM _results
) AS _scored
JOIN _runs USING (run_id, partition_id);

CREATE OR REPLACE VIEW vertices AS
SELECT
    {key_columns},
    _scored.run_id,
    _scored.partition_id,
    0 AS vertex,
    0 AS members,
    coalesce(_reference, probabilities) AS probabilities
FROM _results AS _scored
JOIN runs USING (run_id, partition_id)
WHERE runs.is_current AND (runs.settings ->> '$.credal.include_reference') = 'true' AND len(_vertices) > 0
UNION ALL
SELECT
    _scored.* EXCLUDE (model_id, _vertices, _vertex_values),
    (_scored._vertices & 65535)::INTEGER AS members,
    coalesce(_scored._vertex_values, _distributions.probabilities) AS probabilities
FROM (
    SELECT
        {key_columns},
        _scored.run_id,
        _scored.partition_id,
        generate_subscripts(_vertices, 1)::INTEGER AS vertex,
        runs.model_id,
        unnest(_vertices) AS _vertices,
        unnest(_vertex_values) AS _vertex_values
    FROM _results AS _scored
    JOIN runs USING (run_id, partition_id)
    WHERE runs.is_current
) AS _scored
LEFT JOIN _distributions
    ON _distributions.model_id = _scored.model_id AND _distributions.distribution_id = (_scored._vertices >> 16);

CREATE OR REPLACE VIEW reject_history AS
SELECT {key_columns}, _scored.run_id, _runs.partition_id, column_name, value, reason
FROM _rejects AS _scored
JOIN _runs ON _runs.run_id = _scored.run_id;

CREATE OR REPLACE VIEW calibration_rows AS
SELECT {key_columns}, _scored.run_id, runs.partition_id
FROM _calibration_rows AS _scored
JOIN runs ON runs.run_id = _scored.run_id
WHERE runs.is_current;

-- The labels of format 2 were not weighted.
CREATE OR REPLACE VIEW coverage_history AS
SELECT * REPLACE (
    CASE WHEN coverage IS NOT NULL THEN coalesce(weight, labelled) END AS weight,
    CASE WHEN coverage IS NOT NULL THEN coalesce(effective_rows, labelled) END AS effective_rows
)
FROM _coverage;

CREATE OR REPLACE VIEW coverage_by_class AS
SELECT * FROM _coverage_by_class WHERE run_id IN (SELECT run_id FROM runs WHERE is_current);

CREATE OR REPLACE VIEW adapt_history AS
SELECT * FROM _adapt_rows;
