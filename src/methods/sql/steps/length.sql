-- A control: a longer step is taken for faulty.
-- direction: higher
-- scope: trace
-- unit: step
SELECT trace_id, step, -tokens AS value
FROM steps
