-- Answers for analysts. A macro would look for tables where its caller does, and miss them under another name.
-- So whatever reads a table is a view, and the macros read none.

CREATE OR REPLACE VIEW partitions AS
SELECT
    partition_id,
    partition_time,
    lead(partition_id) OVER by_time IS NULL AS is_latest,
    lag(partition_id) OVER by_time AS earlier_partition_id,
    run_id,
    model_id,
    calibration_id,
    finished_at,
    rows_scored,
    rows_rejected,
    rows_automated
FROM runs
WHERE is_current
WINDOW by_time AS (ORDER BY partition_time, run_id);

CREATE OR REPLACE VIEW latest_predictions AS
SELECT *
FROM prediction_history
WHERE run_id IN (SELECT run_id FROM partitions WHERE is_latest);

-- The thresholds in use. With the steps of all their p-values in one list, each one's lie from first_step to last_step.
CREATE OR REPLACE VIEW _cells AS
SELECT
    *,
    (sum(len(scores)) OVER (ORDER BY calibration_id, group_name, position))::BIGINT AS last_step,
    last_step - len(scores) + 1 AS first_step
FROM _p_values
SEMI JOIN _current USING (calibration_id);

-- Each current run's classes, with their ungrouped threshold.
CREATE OR REPLACE VIEW _class_cells AS
SELECT run_id, class, classes.position, _cells.position AS cell_position, first_step, last_step
FROM partitions
JOIN classes USING (model_id)
LEFT JOIN _cells
    ON _cells.calibration_id = partitions.calibration_id
    AND _cells.group_name IS NULL
    AND _cells.position IN (classes.position, 0);

-- The p-value is found by a binary search in that one list, with jumps that halve. An ASOF join would be plainer, but
-- it sorts every row, even for a query that does not ask for the p-value.
CREATE OR REPLACE VIEW class_probabilities AS
SELECT
    _rows.* EXCLUDE (_search),
    _steps._p_values[list_reduce(
        _steps._jumps,
        lambda _step, _jump: CASE
            WHEN _step + _jump <= _search.last_step AND _steps._scores[_step + _jump] <= _search.score THEN _step + _jump
            ELSE _step
        END,
        _search.first_step
    )] AS p_value
FROM (
    SELECT
        {class_probabilities},
        _scored.run_id,
        _scored.partition_id,
        _partitions.is_latest,
        _scored.model_id,
        _classes.class,
        _classes.position,
        _scored.probabilities[_classes.position] AS probability,
        _scored.reference[_classes.position] AS reference_probability,
        _scored.lower_probabilities[_classes.position] AS lower_probability,
        _scored.upper_probabilities[_classes.position] AS upper_probability,
        _scored.prediction = _classes.class AS is_prediction,
        list_contains(_scored.credal_set, _classes.class) AS in_credal_set,
        list_contains(_scored.conformal_set, _classes.class) AS in_conformal_set,
        struct_pack(
            score := coalesce(_scored.conformal_scores[_classes.position], _scored.probabilities[_classes.position]),
            first_step := coalesce(_grouped.first_step, _classes.first_step),
            last_step := coalesce(_grouped.last_step, _classes.last_step)
        ) AS _search
    FROM prediction_history AS _scored
    JOIN partitions AS _partitions ON _partitions.run_id = _scored.run_id
    JOIN _class_cells AS _classes ON _classes.run_id = _scored.run_id
    LEFT JOIN _cells AS _grouped
        ON _grouped.calibration_id = _partitions.calibration_id
        AND _grouped.position = _classes.cell_position
        AND _grouped.group_name = _scored.conformal_group
) AS _rows
CROSS JOIN (
    SELECT
        flatten(list(scores ORDER BY last_step)) AS _scores,
        flatten(list(p_values ORDER BY last_step)) AS _p_values,
        list_transform(
            range(floor(log2(greatest(max(len(scores)), 1)))::BIGINT, -1, -1), lambda _power: 1::BIGINT << _power
        ) AS _jumps
    FROM _cells
) AS _steps;

-- For each run and prediction, how the run's costs differ from 0/1 costs: the true classes' positions, and what each
-- adds. Where a name in the job file could mean two classes, it means the one that is spelled exactly so.
CREATE OR REPLACE VIEW _extra_costs AS
WITH _by_true_class AS (
    SELECT
        run_id,
        model_id,
        unnest(map_entries((settings -> '$.credal.costs')::MAP(VARCHAR, MAP(VARCHAR, DOUBLE)))) AS entry
    FROM runs
    WHERE is_current
),
_given AS (
    SELECT run_id, model_id, entry.key AS true_name, unnest(map_entries(entry.value)) AS cost FROM _by_true_class
),
_named AS (
    SELECT run_id, name, arg_max(position, class::VARCHAR = name) AS position
    FROM (SELECT DISTINCT run_id, model_id, unnest([true_name, cost.key]) AS name FROM _given)
    JOIN classes USING (model_id)
    WHERE class = TRY_CAST(name AS {class_type}) OR nfc_normalize(trim(class::VARCHAR)) = nfc_normalize(trim(name))
    GROUP BY run_id, name
)
SELECT
    _given.run_id,
    _predicted.position,
    list(_true.position) AS true_positions,
    list(cost.value - (_true.position <> _predicted.position)::INTEGER) AS extras
FROM _given
JOIN _named AS _true ON _true.run_id = _given.run_id AND _true.name = true_name
JOIN _named AS _predicted ON _predicted.run_id = _given.run_id AND _predicted.name = cost.key
GROUP BY ALL;

CREATE OR REPLACE VIEW review_queue AS
SELECT *
FROM (
    SELECT
        {review_queue},
        _scored.run_id,
        _scored.partition_id,
        _partitions.is_latest,
        _scored.prediction,
        _scored.credal_set,
        _scored.conformal_set,
        _scored.conformal_was_empty,
        len(list_distinct(_scored.credal_set || coalesce(_scored.conformal_set, []))) AS candidates,
        list_max(_scored.probabilities) - coalesce(list_reverse_sort(_scored.probabilities)[2], 0) AS margin,
        -- The probabilities have seven decimals, and rounding drops the noise that FLOAT has beyond them.
        greatest(0, round(
            1 - _scored.probabilities[_classes.position]::DOUBLE + coalesce(list_dot_product(
                list_select(_scored.probabilities, _costs.true_positions)::DOUBLE[], _costs.extras
            ), 0),
            7
        )) AS expected_cost
    FROM prediction_history AS _scored
    JOIN partitions AS _partitions ON _partitions.run_id = _scored.run_id
    JOIN classes AS _classes ON _classes.model_id = _scored.model_id AND _classes.class = _scored.prediction
    LEFT JOIN _extra_costs AS _costs ON _costs.run_id = _scored.run_id AND _costs.position = _classes.position
    WHERE NOT _scored.automate
)
ORDER BY expected_cost DESC, candidates DESC, margin;

-- MD5, unlike DuckDB's own hash, is the same in every release and in other warehouses. Its first eight hexadecimal
-- digits are read as a number below 2^32.
CREATE OR REPLACE VIEW audit_sample AS
SELECT {audit_sample}, _scored.run_id, _scored.partition_id, _partitions.is_latest, _scored.prediction
FROM prediction_history AS _scored
JOIN (
    SELECT run_id, is_latest, (settings ->> '$.automation.audit')::DOUBLE AS share
    FROM partitions
    JOIN runs USING (run_id)
) AS _partitions ON _partitions.run_id = _scored.run_id
WHERE _scored.automate
    AND ('0x' || left(md5(concat_ws('|', _scored.partition_id, {key_texts})), 8))::BIGINT
    < _partitions.share * 4294967296;

CREATE OR REPLACE VIEW automation_outcomes AS
SELECT
    partitions.run_id,
    partitions.partition_id,
    partition_time,
    is_latest,
    automation_history.class,
    max_error,
    coalesce(scored, 0) AS rows,
    coalesce(scored, 0) / nullif(rows_scored, 0) AS share,
    coalesce(labelled, 0) AS labelled,
    coalesce(round(labelled * (1 - accuracy))::BIGINT, 0) AS errors,
    round(labelled * (1 - accuracy)) / labelled AS error,
    1 - coverage_high AS error_low,
    1 - coverage_low AS error_high
FROM partitions
JOIN automation_history USING (calibration_id)
LEFT JOIN (FROM coverage_history WHERE slice_column = 'automated_as') AS _measured
    ON _measured.run_id = partitions.run_id AND slice_value = automation_history.class::VARCHAR;

CREATE OR REPLACE VIEW confusions AS
WITH _sets AS (
    SELECT run_id, partition_id, 'credal' AS method, credal_set AS classes FROM prediction_history
    UNION ALL
    SELECT run_id, partition_id, 'conformal', conformal_set FROM prediction_history
),
_counted AS (
    SELECT _sets.*, is_latest, rows_scored, count(*) AS rows
    FROM _sets
    JOIN partitions ON partitions.run_id = _sets.run_id
    WHERE len(classes) > 1
    GROUP BY ALL
),
_firsts AS (
    SELECT *, unnest(classes) AS class, generate_subscripts(classes, 1) AS place FROM _counted
)
SELECT
    run_id,
    partition_id,
    is_latest,
    method,
    class,
    other_class,
    sum(rows)::BIGINT AS rows,
    sum(rows) / any_value(rows_scored) AS share
FROM (SELECT *, unnest(classes[place + 1:]) AS other_class FROM _firsts)
GROUP BY run_id, partition_id, is_latest, method, class, other_class;

CREATE OR REPLACE VIEW set_sizes AS
SELECT
    run_id,
    partitions.partition_id,
    partition_time,
    is_latest,
    method,
    TRY_CAST(slice_value AS INTEGER) AS set_size,
    scored AS rows,
    scored / rows_scored AS share,
    labelled,
    coverage
FROM coverage_history
JOIN partitions USING (run_id)
WHERE slice_column = 'set_size';

-- Grouping, unlike a full join, lets a filter on the partitions reach both scans.
CREATE OR REPLACE VIEW _comparisons AS
WITH _pairs AS NOT MATERIALIZED (
    SELECT
        later.partition_id,
        later.is_latest,
        earlier.partition_id AS earlier_partition_id,
        earlier.partition_id = later.earlier_partition_id AS _is_next,
        unnest([later.run_id, earlier.run_id]) AS run_id,
        unnest([true, false]) AS _is_later
    FROM partitions AS later
    JOIN partitions AS earlier ON earlier.run_id <> later.run_id
),
_sides AS (
    SELECT
        {changes},
        _pairs.partition_id,
        _pairs.is_latest,
        _pairs.earlier_partition_id,
        _pairs._is_next,
        max(CASE WHEN _is_later THEN _scored.prediction END) AS prediction,
        max(CASE WHEN NOT _is_later THEN _scored.prediction END) AS earlier_prediction,
        any_value(CASE WHEN _is_later THEN _scored.credal_set END) AS credal_set,
        any_value(CASE WHEN NOT _is_later THEN _scored.credal_set END) AS earlier_credal_set,
        any_value(CASE WHEN _is_later THEN _scored.conformal_set END) AS conformal_set,
        any_value(CASE WHEN NOT _is_later THEN _scored.conformal_set END) AS earlier_conformal_set,
        -- The sets are compared by a hash, so that they are gathered only for a query that shows them. The lengths are
        -- in it because DuckDB gives [1] and [0, 1] the same hash.
        min(hash(_scored.credal_set, len(_scored.credal_set), _scored.conformal_set, len(_scored.conformal_set)))
        <> max(hash(_scored.credal_set, len(_scored.credal_set), _scored.conformal_set, len(_scored.conformal_set)))
            AS _sets_differ
    FROM prediction_history AS _scored
    JOIN _pairs ON _pairs.run_id = _scored.run_id
    GROUP BY ALL
)
SELECT
    * EXCLUDE (_sets_differ),
    CASE
        WHEN earlier_prediction IS NULL THEN 'new'
        WHEN prediction IS NULL THEN 'gone'
        WHEN prediction <> earlier_prediction THEN 'prediction'
        ELSE 'sets'
    END AS change
FROM _sides
WHERE prediction IS DISTINCT FROM earlier_prediction OR _sets_differ;

CREATE OR REPLACE VIEW changes AS
SELECT * EXCLUDE (_is_next) FROM _comparisons WHERE _is_next;

CREATE OR REPLACE VIEW changes_between AS
SELECT * EXCLUDE (_is_next) FROM _comparisons;

CREATE MACRO expectation(probabilities, payoffs) AS
    list_dot_product(probabilities::DOUBLE[], payoffs::DOUBLE[]);

CREATE MACRO lower_expectation(probabilities, payoffs) AS
    min(list_dot_product(probabilities::DOUBLE[], payoffs::DOUBLE[]));

CREATE MACRO upper_expectation(probabilities, payoffs) AS
    max(list_dot_product(probabilities::DOUBLE[], payoffs::DOUBLE[]));
