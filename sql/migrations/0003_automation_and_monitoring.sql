-- Format 3. The runs of format 2 automated nothing.

ALTER TABLE _scored ADD COLUMN automate BOOLEAN DEFAULT false;
ALTER TABLE _scored ADD COLUMN conformal_group VARCHAR;
ALTER TABLE _scored ADD COLUMN conformal_scores FLOAT[];

-- Where many rows have the same vote, they are here and not in `_scored`. The columns are the same, but each key and
-- kept column is a list, with a value for each row that has these results.
CREATE TABLE _votes AS
SELECT
    [COLUMNS(* EXCLUDE (
        run_id, partition_id, prediction, credal_set, conformal_set, conformal_was_empty, probabilities, _reference,
        _bounds, _vertices, _vertex_values, automate, conformal_group, conformal_scores
    ))],
    run_id, partition_id, prediction, credal_set, conformal_set, conformal_was_empty, probabilities, _reference,
    _bounds, _vertices, _vertex_values, automate, conformal_group, conformal_scores
FROM _scored
LIMIT 0;

ALTER TABLE _runs ADD COLUMN rows_automated BIGINT;
ALTER TABLE _runs ADD COLUMN input_version VARCHAR;
-- When prune was given the run's partition by name. Unlike pruning by age, that also removes it from the targets.
ALTER TABLE _runs ADD COLUMN withdrawn_at TIMESTAMP;

ALTER TABLE calibration_history ADD COLUMN in_other_sets DOUBLE;
ALTER TABLE calibration_history ADD COLUMN group_name VARCHAR;
ALTER TABLE calibration_history ADD COLUMN is_shared BOOLEAN DEFAULT false;
ALTER TABLE calibration_history ADD COLUMN level DOUBLE;
ALTER TABLE calibration_history ADD COLUMN set_growth DOUBLE;

-- For each threshold, the scores at which the p-value steps up, and its value from each. The position is 0 for a
-- threshold that all the classes share.
CREATE TABLE _p_values (
    calibration_id VARCHAR NOT NULL,
    group_name VARCHAR,
    position INTEGER NOT NULL,
    scores FLOAT[] NOT NULL,
    p_values DOUBLE[] NOT NULL
);

CREATE TABLE _adapt_rows (
    run_id INTEGER,
    partition_id VARCHAR,
    class {class_type},
    prediction {class_type},
    probabilities FLOAT[],
    conformal_group VARCHAR,
    conformal_scores FLOAT[]
);

CREATE TABLE automation_history (
    calibration_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    class {class_type} NOT NULL,
    max_error DOUBLE NOT NULL,
    confidence DOUBLE NOT NULL,
    threshold FLOAT,
    rows BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    share DOUBLE NOT NULL,
    candidate_rows BIGINT NOT NULL,
    candidate_errors BIGINT NOT NULL,
    reason VARCHAR,
    rows_needed BIGINT
);

ALTER TABLE _coverage ADD COLUMN weight DOUBLE;
ALTER TABLE _coverage ADD COLUMN effective_rows DOUBLE;

ALTER TABLE _evaluations ADD COLUMN looks_trained_on BOOLEAN DEFAULT false;

ALTER TABLE alert_history ADD COLUMN column_name VARCHAR;
ALTER TABLE alert_history ADD COLUMN partitions INTEGER DEFAULT 1;
ALTER TABLE alert_history ADD COLUMN continues VARCHAR;
ALTER TABLE alert_history ADD COLUMN group_name VARCHAR;

CREATE TABLE _coverage_by_class (
    run_id INTEGER,
    partition_id VARCHAR,
    method VARCHAR,
    class {class_type},
    slice_column VARCHAR,
    slice_value VARCHAR,
    labelled BIGINT,
    coverage DOUBLE,
    coverage_low DOUBLE,
    coverage_high DOUBLE,
    weight DOUBLE,
    effective_rows DOUBLE
);

-- The rows of `coverage` that measure a promise. They are here too so that pooling them need not open each run's files.
CREATE TABLE _promise_counts (
    run_id INTEGER NOT NULL,
    kind VARCHAR NOT NULL,
    method VARCHAR,
    class_name VARCHAR,
    group_name VARCHAR,
    labelled BIGINT NOT NULL,
    weight DOUBLE NOT NULL,
    effective_rows DOUBLE NOT NULL,
    missed DOUBLE NOT NULL,
    missed_unfilled DOUBLE NOT NULL,
    allowed DOUBLE NOT NULL,
    calibration_rows DOUBLE
);

CREATE TABLE _feature_drift (
    run_id INTEGER NOT NULL,
    feature VARCHAR NOT NULL,
    rows BIGINT NOT NULL,
    calibration_rows BIGINT NOT NULL,
    null_share DOUBLE NOT NULL,
    calibration_null_share DOUBLE NOT NULL,
    unseen_share DOUBLE,
    calibration_unseen_share DOUBLE,
    distance DOUBLE,
    largest_change VARCHAR,
    change_share DOUBLE,
    calibration_change_share DOUBLE
);
