-- Format 3. The runs of format 2 automated nothing.

ALTER TABLE _scored ADD COLUMN automate BOOLEAN DEFAULT false;

ALTER TABLE _runs ADD COLUMN rows_automated BIGINT;

ALTER TABLE calibration_history ADD COLUMN in_other_sets DOUBLE;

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
