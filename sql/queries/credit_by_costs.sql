-- A set's credit under the job's costs: the most that any class in the set earns, given the true class.
CREATE OR REPLACE TEMPORARY MACRO _credit(_set, _true_class) AS (
    SELECT coalesce(max(_credits._earned), 0)
    FROM _credits
    WHERE _credits._true = _true_class AND list_contains(_set, _credits._predicted)
);
