-- The pairs of classes that are most often together in one partition's main sets. Unlike the view `confusions`, this
-- query bounds its work, by skipping the sets that have too many classes.
WITH _sets AS (
    SELECT coalesce(conformal_set, credal_set) AS classes, count(*) AS rows
    FROM prediction_history
    WHERE partition_id = $partition_id AND run_id = $run_id AND len(coalesce(conformal_set, credal_set)) BETWEEN 2 AND $largest_set
    GROUP BY ALL
),
_firsts AS (
    SELECT *, unnest(classes) AS first, generate_subscripts(classes, 1) AS place FROM _sets
)
SELECT first::VARCHAR AS class, second::VARCHAR AS other_class, sum(rows)::BIGINT AS rows
FROM (SELECT first, rows, unnest(classes[place + 1:]) AS second FROM _firsts)
GROUP BY first, second
ORDER BY rows DESC, first, second
LIMIT $most;
