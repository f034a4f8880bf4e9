-- How much a step adds to a critic's estimate of the value.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
-- kind: trained
SELECT a.trace_id, a.prefix AS step, a.run, b.probability - a.probability AS value
FROM critics a
JOIN critics b ON b.trace_id = a.trace_id AND b.run = a.run AND b.prefix = a.prefix + 1
