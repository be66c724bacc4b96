-- Made anew by every run, since a job may add kept columns.

CREATE OR REPLACE VIEW runs AS
SELECT
    *,
    status = 'finished' AND run_id = max(run_id) FILTER (status = 'finished') OVER (PARTITION BY partition_id)
        AS is_current
FROM _runs;

CREATE OR REPLACE VIEW prediction_history AS
SELECT
    {carried_columns},
    _scored.run_id,
    _runs.partition_id,
    _runs.model_id,
    prediction,
    credal_set,
    conformal_set,
    conformal_was_empty,
    probabilities,
    coalesce(_reference, probabilities) AS reference,
    list_transform(
        probabilities,
        lambda _value, _position: coalesce(_lower[list_position(_bounded_classes, _position)], 0::FLOAT)
    ) AS lower_probabilities,
    list_transform(
        coalesce(_reference, probabilities),
        lambda _value, _position: coalesce(_upper[list_position(_bounded_classes, _position)], _value)
    ) AS upper_probabilities
FROM _scored
JOIN _runs ON _runs.run_id = _scored.run_id;

CREATE OR REPLACE VIEW predictions AS
SELECT *
FROM prediction_history
WHERE run_id IN (SELECT run_id FROM runs WHERE is_current);

CREATE OR REPLACE VIEW vertices AS
SELECT
    {key_columns},
    _scored.run_id,
    runs.partition_id,
    0 AS vertex,
    0 AS members,
    coalesce(_reference, probabilities) AS probabilities
FROM _scored
JOIN runs ON runs.run_id = _scored.run_id
WHERE runs.is_current AND (runs.settings ->> '$.credal.include_reference') = 'true' AND len(_vertex_ids) > 0
UNION ALL
SELECT _scored.* EXCLUDE (model_id, _vertex_ids), _distributions.probabilities
FROM (
    SELECT
        {key_columns},
        _scored.run_id,
        runs.partition_id,
        generate_subscripts(_vertex_ids, 1)::INTEGER AS vertex,
        unnest(_vertex_members) AS members,
        runs.model_id,
        unnest(_vertex_ids) AS _vertex_ids
    FROM _scored
    JOIN runs ON runs.run_id = _scored.run_id
    WHERE runs.is_current
) AS _scored
JOIN _distributions
    ON _distributions.model_id = _scored.model_id AND _distributions.distribution_id = _scored._vertex_ids;

CREATE OR REPLACE VIEW coverage AS
SELECT *
FROM coverage_history
WHERE run_id IN (SELECT run_id FROM runs WHERE is_current);

CREATE OR REPLACE VIEW calibration AS
SELECT *
FROM calibration_history
WHERE calibration_id IN (SELECT calibration_id FROM runs WHERE is_current);

CREATE OR REPLACE VIEW tuning AS
SELECT *
FROM tuning_history
WHERE calibration_id IN (SELECT calibration_id FROM runs WHERE is_current);
