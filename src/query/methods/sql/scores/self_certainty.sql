-- The mean of KL(uniform ‖ p).
-- direction: higher
-- scope: trace
SELECT trace_id, avg(self_certainty) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
