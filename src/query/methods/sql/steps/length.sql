-- A control: a longer step is taken for faulty.
-- direction: lower
-- scope: trace
-- unit: step
-- importance: lower
SELECT trace_id, step, tokens AS value
FROM steps
