-- One key that is NULL or that several rows share, if there is any.
SELECT {has_null}, count(*), concat_ws(', ', {key_columns})
FROM _keyed AS _scored
GROUP BY {key_columns}
HAVING count(*) > 1 OR {has_null}
ORDER BY {key_columns}
LIMIT 1;
