-- How much a step adds to the chance of the right answer.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
SELECT trace_id, step, run, advantage AS value
FROM advantages
WHERE reward = 'correct' AND run <> 'given'
