-- What a language model thinks that a step did, from -1 to 1.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
SELECT trace_id, step, run, score AS value
FROM judgements
