-- Format 2: attempts, evaluations and alerts.

ALTER TABLE _batchcredal ADD COLUMN views_checksum VARCHAR;
-- What batchcredal created in this schema, and so may replace. The default is what format 1 had.
ALTER TABLE _batchcredal ADD COLUMN own_names VARCHAR[] DEFAULT [
    '_batchcredal', '_scored', '_rejects', '_distributions', '_runs', 'classes', 'calibration_history',
    'tuning_history', 'coverage_history', 'runs', 'prediction_history', 'predictions', 'vertices', 'reject_history',
    'rejects', 'coverage', 'calibration', 'tuning'
];

ALTER TABLE _runs ADD COLUMN recipe_id VARCHAR;
ALTER TABLE _runs ADD COLUMN rows_resumed BIGINT;
ALTER TABLE _runs ADD COLUMN process VARCHAR;
ALTER TABLE _runs ADD COLUMN pruned_at TIMESTAMP;
ALTER TABLE _runs ADD COLUMN vertices_pruned_at TIMESTAMP;
ALTER TABLE _runs ADD COLUMN trees VARCHAR;
ALTER TABLE _runs ADD COLUMN partition_time TIMESTAMP;
-- These two let a later run tell whether the input has changed, even if the job has.
ALTER TABLE _runs ADD COLUMN input_stamp VARCHAR;
ALTER TABLE _runs ADD COLUMN input_features JSON;
UPDATE _runs SET partition_time = coalesce(TRY_CAST(partition_id AS TIMESTAMP), started_at);

-- A filter such as partition_id = (SELECT max(...)) reaches a table's own column, but not one that is joined to it.
ALTER TABLE _scored ADD COLUMN partition_id VARCHAR;
UPDATE _scored SET partition_id = _runs.partition_id FROM _runs WHERE _runs.run_id = _scored.run_id;

CREATE TABLE _coverage AS SELECT *, labelled / nullif(scored, 0) AS labelled_share FROM coverage_history;
DROP TABLE coverage_history;

CREATE TABLE _calibration_rows (
    {key_definitions},
    run_id INTEGER NOT NULL
);

-- How many calibration rows fall into each slice of `coverage`. Drift is measured against these.
CREATE TABLE _baselines (
    calibration_id VARCHAR NOT NULL,
    method VARCHAR NOT NULL,
    slice_column VARCHAR,
    slice_value VARCHAR,
    scored BIGINT NOT NULL
);

CREATE TABLE _evaluations (
    run_id INTEGER NOT NULL,
    partition_id VARCHAR NOT NULL,
    evaluated_at TIMESTAMP NOT NULL,
    rows_labelled BIGINT NOT NULL,
    rows_conflicting BIGINT NOT NULL,
    rows_unknown BIGINT NOT NULL,
    rows_in_calibration BIGINT NOT NULL,
    conflicting_keys VARCHAR[] NOT NULL,
    unknown_labels VARCHAR[] NOT NULL,
    settings_id VARCHAR NOT NULL,
    labels_fingerprint VARCHAR,
    labels_stamp VARCHAR
);

CREATE TABLE alert_history (
    run_id INTEGER NOT NULL,
    partition_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    method VARCHAR,
    class {class_type},
    observed DOUBLE NOT NULL,
    expected DOUBLE NOT NULL,
    p_value DOUBLE NOT NULL,
    message VARCHAR NOT NULL,
    fired_at TIMESTAMP NOT NULL,
    cleared_at TIMESTAMP
);
