-- Each partition's latest finished run, in either store.

CREATE OR REPLACE VIEW _current AS
SELECT run_id, partition_id, calibration_id FROM runs WHERE is_current;

CREATE OR REPLACE VIEW predictions AS
SELECT * FROM prediction_history SEMI JOIN _current USING (run_id);

CREATE OR REPLACE VIEW rejects AS
SELECT * FROM reject_history SEMI JOIN _current USING (run_id);

CREATE OR REPLACE VIEW coverage AS
SELECT * FROM coverage_history SEMI JOIN _current USING (run_id);

CREATE OR REPLACE VIEW evaluations AS
SELECT * EXCLUDE (settings_id, labels_fingerprint, labels_stamp) FROM _evaluations SEMI JOIN _current USING (run_id);

CREATE OR REPLACE VIEW feature_drift AS
SELECT run_id, partition_id, _feature_drift.* EXCLUDE (run_id) FROM _feature_drift JOIN _current USING (run_id);

CREATE OR REPLACE VIEW alerts AS
SELECT * EXCLUDE (cleared_at) FROM alert_history SEMI JOIN _current USING (run_id) WHERE cleared_at IS NULL;

CREATE OR REPLACE VIEW calibration AS
SELECT * FROM calibration_history SEMI JOIN _current USING (calibration_id);

CREATE OR REPLACE VIEW automation AS
SELECT * FROM automation_history SEMI JOIN _current USING (calibration_id);

CREATE OR REPLACE VIEW tuning AS
SELECT * FROM tuning_history SEMI JOIN _current USING (calibration_id);
