-- How often is each class right as a best guess, as the only class in its set, and when it is automated?
WITH answers AS (
    SELECT
        slice_value AS answer,
        slice_column,
        sum(weight * if(slice_column = 'prediction', accuracy, coverage)) / sum(weight) AS share_right
    FROM coverage
    WHERE method = 'conformal' AND slice_column IN ('prediction', 'single_answer', 'automated_as') AND weight > 0
    GROUP BY ALL
)
SELECT
    answer,
    max(share_right) FILTER (slice_column = 'prediction') AS as_best_guess,
    max(share_right) FILTER (slice_column = 'single_answer') AS as_single_answer,
    max(share_right) FILTER (slice_column = 'automated_as') AS automated
FROM answers
GROUP BY answer
ORDER BY answer;
