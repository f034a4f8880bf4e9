-- The mean top probability at temperature 0.7.
-- direction: higher
-- scope: trace
-- kind: probability
SELECT trace_id, avg(temp_scaled) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
