-- The mean of T · logsumexp(logits / T) at T = 0.7.
-- direction: higher
-- scope: trace
SELECT trace_id, avg(logit_energy) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
