-- A control for methods that know the gold answer: every step of a wrong trace is taken for faulty.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: none
SELECT trace_id, step, CAST(correct AS INT) AS value
FROM steps JOIN traces USING (trace_id)
