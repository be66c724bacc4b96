-- Finds the first key that has a NULL or that several rows share. It returns no row if all keys are valid.
SELECT {has_null}, count(*), concat_ws(', ', {key_columns})
FROM _keyed AS _scored
GROUP BY {key_columns}
HAVING count(*) > 1 OR {has_null}
ORDER BY {key_columns}
LIMIT 1;
