-- How many customers of each class should we plan for: surely, on average, and possibly?
SELECT
    class,
    count(*) FILTER (lower_probability > 0.5) AS surely,
    sum(probability) AS on_average,
    count(*) FILTER (in_conformal_set) AS possibly
FROM class_probabilities
WHERE is_latest
GROUP BY class
ORDER BY class;
