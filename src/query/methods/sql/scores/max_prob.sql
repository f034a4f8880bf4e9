-- The mean top probability.
-- direction: higher
-- scope: trace
-- kind: probability
SELECT trace_id, avg(max_prob) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
