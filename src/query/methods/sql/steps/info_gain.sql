-- How much a step adds to the answer's log-probability.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: magnitude
SELECT a.trace_id, a.prefix AS step, a.run, b.answer_logprob - a.answer_logprob AS value
FROM answers a
JOIN answers b ON b.trace_id = a.trace_id AND b.run = a.run AND b.prefix = a.prefix + 1
JOIN traces t ON t.trace_id = a.trace_id
-- A trace that was graded anew has no gains until it is measured again.
WHERE a.answer = CASE a.target WHEN 'gold' THEN t.gold ELSE t.answer END
