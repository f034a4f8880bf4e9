-- The control: shorter reasoning is taken for right.
-- direction: lower
-- scope: trace
SELECT trace_id, count(*) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
