-- Where the model hesitates, how often is its one guess right, and how often its set?
SELECT partition_id, imprecise_accuracy AS guess, imprecise_coverage AS credal_set, imprecise_size AS its_mean_size
FROM coverage
JOIN partitions USING (run_id, partition_id)
WHERE method = 'credal' AND class IS NULL AND slice_column IS NULL AND labelled > 0
ORDER BY partition_time;
