-- Format 2, the first that was released. Names that start with an underscore are private: query the views instead.

CREATE TABLE _batchcredal (
    format_version INTEGER NOT NULL,
    job VARCHAR NOT NULL,
    key_columns VARCHAR[] NOT NULL,
    views_checksum VARCHAR,
    own_names VARCHAR[]  -- what batchcredal created in this schema, and so may replace
);

-- Kept columns are added to this table as jobs name them.
CREATE TABLE _scored (
    {key_definitions},
    run_id INTEGER,
    prediction {class_type},
    credal_set {class_type}[],
    conformal_set {class_type}[],
    conformal_was_empty BOOLEAN,
    probabilities FLOAT[],
    _reference FLOAT[],  -- NULL where it is the mean
    -- Each list column costs as much to import as a short list's values do, so these two pack their fields.
    -- position << 48 | lower << 24 | upper, in steps of 1e-7, where the bounds are not 0 and the reference.
    _bounds BIGINT[],
    -- distribution_id << 16 | members, nearest first.
    _vertices BIGINT[],
    _vertex_values FLOAT[][],  -- in place of the ids, where the members are not trees
    -- A filter such as partition_id = (SELECT max(...)) reaches a table's own column, but not one that is joined to it.
    partition_id VARCHAR
);

CREATE TABLE _rejects (
    {key_definitions},
    run_id INTEGER NOT NULL,
    column_name VARCHAR,
    value VARCHAR,
    reason VARCHAR NOT NULL
);

CREATE TABLE _distributions (
    model_id VARCHAR NOT NULL,
    distribution_id INTEGER NOT NULL,
    probabilities FLOAT[] NOT NULL
);

CREATE TABLE _runs (
    run_id INTEGER NOT NULL,
    partition_id VARCHAR NOT NULL,
    model_id VARCHAR NOT NULL,
    calibration_id VARCHAR,
    status VARCHAR NOT NULL,
    message VARCHAR,
    rows_read BIGINT,
    rows_scored BIGINT,
    rows_rejected BIGINT,
    discard DOUBLE,
    started_at TIMESTAMP NOT NULL,
    finished_at TIMESTAMP,
    settings JSON NOT NULL,
    versions JSON NOT NULL,
    input_fingerprint VARCHAR,
    recipe_id VARCHAR,
    rows_resumed BIGINT,
    process VARCHAR,
    pruned_at TIMESTAMP,
    vertices_pruned_at TIMESTAMP,
    trees VARCHAR,
    partition_time TIMESTAMP,
    -- These two let a later run tell whether the input has changed, even if the job has.
    input_stamp VARCHAR,
    input_features JSON
);

CREATE TABLE classes (
    model_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    class {class_type} NOT NULL
);

CREATE TABLE calibration_history (
    calibration_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    class {class_type} NOT NULL,
    target_coverage DOUBLE NOT NULL,
    threshold FLOAT NOT NULL,
    uncompleted_threshold FLOAT NOT NULL,
    rows BIGINT NOT NULL,
    rank BIGINT NOT NULL,
    rows_needed BIGINT NOT NULL
);

CREATE TABLE tuning_history (
    calibration_id VARCHAR NOT NULL,
    discard DOUBLE NOT NULL,
    chosen BOOLEAN NOT NULL,
    labelled BIGINT NOT NULL,
    coverage DOUBLE,
    coverage_low DOUBLE,
    coverage_high DOUBLE,
    mean_size DOUBLE,
    determinacy DOUBLE,
    u65 DOUBLE,
    u80 DOUBLE,
    accuracy DOUBLE,
    imprecise_size DOUBLE,
    imprecise_accuracy DOUBLE,
    imprecise_coverage DOUBLE
);

CREATE TABLE _coverage (
    run_id INTEGER,
    partition_id VARCHAR,
    method VARCHAR,
    class {class_type},
    slice_column VARCHAR,
    slice_value VARCHAR,
    scored BIGINT,
    labelled BIGINT,
    coverage DOUBLE,
    coverage_low DOUBLE,
    coverage_high DOUBLE,
    mean_size DOUBLE,
    determinacy DOUBLE,
    u65 DOUBLE,
    u80 DOUBLE,
    accuracy DOUBLE,
    imprecise_size DOUBLE,
    imprecise_accuracy DOUBLE,
    imprecise_coverage DOUBLE,
    labelled_share DOUBLE
);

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
