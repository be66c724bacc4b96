-- One key that several staged rows share, if there is any.
SELECT count(*), concat_ws(', ', {key_columns})
FROM _staged AS _scored
GROUP BY {key_columns}
HAVING count(*) > 1
ORDER BY {key_columns}
LIMIT 1;
