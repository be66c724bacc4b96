-- For whom does an offer pay, whichever kept member is right? Its payoffs are in class order.
SELECT
    customer_id,
    lower_expectation(probabilities, [80, 20, -10, -10]) AS at_worst,
    upper_expectation(probabilities, [80, 20, -10, -10]) AS at_best
FROM vertices
WHERE run_id = (SELECT run_id FROM partitions WHERE is_latest)
GROUP BY customer_id
HAVING at_worst > 0
ORDER BY at_worst DESC, customer_id
LIMIT 100;
