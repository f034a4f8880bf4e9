-- What a language model thinks that a step did, from -1 to 1.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
SELECT j.trace_id, j.step, j.run, j.score AS value
FROM judgements j JOIN traces t ON t.trace_id = j.trace_id
-- A trace whose answer has changed has no scores until it is judged again.
WHERE j.answer IS NULL OR j.answer = t.answer
