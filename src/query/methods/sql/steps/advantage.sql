-- How much a step adds to the chance of the trace's own answer. Given values know only the right one.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
SELECT trace_id, step, run, advantage AS value
FROM advantages
WHERE reward = 'same' OR run = 'given'
