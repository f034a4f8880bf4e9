-- The share of the continuations after a step that end right.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: none
SELECT r.trace_id, r.prefix - 1 AS step, r.run, avg(CAST(r.correct AS INT)) AS value
FROM rollouts r
JOIN traces t ON t.trace_id = r.trace_id AND t.gold = r.gold
WHERE r.prefix > 0
GROUP BY r.trace_id, r.prefix, r.run
