-- A control: a step that the store's model is less sure of is taken for faulty.
-- direction: lower
-- scope: trace
-- unit: step
-- importance: lower
SELECT trace_id, step, avg(entropy) AS value
FROM tokens
WHERE step IS NOT NULL
GROUP BY trace_id, step
