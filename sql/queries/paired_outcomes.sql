-- Counts the rows that both jobs scored, by what became of them in each. Either job's calibration rows are left out.
SELECT
    champion.part,
    if(champion.is_labelled AND challenger.is_labelled, coalesce(champion.true_class, challenger.true_class, ''), NULL)
        AS class,
    coalesce(challenger.group_name, champion.group_name) AS group_name,
    champion.classes <> challenger.classes AS set_changed,
    champion.prediction AS champion_prediction,
    len(champion.classes) AS champion_size,
    champion.is_covered AS champion_covered,
    champion.automate AS champion_automate,
    champion.is_wrong AS champion_wrong,
    challenger.prediction AS challenger_prediction,
    len(challenger.classes) AS challenger_size,
    challenger.is_covered AS challenger_covered,
    challenger.automate AS challenger_automate,
    challenger.is_wrong AS challenger_wrong,
    count(*) AS rows
FROM _champion AS champion
JOIN _challenger AS challenger USING (key)
WHERE NOT (champion.is_calibration_row OR challenger.is_calibration_row)
GROUP BY ALL;
