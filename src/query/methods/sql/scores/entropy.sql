-- The mean next-token entropy.
-- direction: lower
-- scope: trace
SELECT trace_id, avg(entropy) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
