-- Between which classes does the model hesitate most?
SELECT class, other_class, rows, share
FROM confusions
WHERE is_latest AND method = 'credal'
ORDER BY rows DESC, class, other_class
LIMIT 10;
