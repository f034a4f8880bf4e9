-- A control: a later step is taken for faulty.
-- direction: lower
-- scope: trace
-- unit: step
SELECT trace_id, step, step AS value
FROM steps
