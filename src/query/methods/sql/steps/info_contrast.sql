-- Minus how far a step moves the odds between the gold answer and the trace's own. It needs both targets
-- of `measure answers`, the second in a run whose name is the first's with `-own` after it.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: none
WITH odds AS (
    SELECT g.trace_id, g.run, g.prefix, g.answer_logprob - o.answer_logprob AS odds
    FROM answers g
    JOIN answers o ON o.trace_id = g.trace_id AND o.prefix = g.prefix AND o.run = g.run || '-own'
    JOIN traces t ON t.trace_id = g.trace_id AND t.gold = g.answer AND t.answer = o.answer
    WHERE g.target = 'gold' AND o.target = 'own'
)
SELECT a.trace_id, a.prefix AS step, a.run, -abs(b.odds - a.odds) AS value
FROM odds a
JOIN odds b ON b.trace_id = a.trace_id AND b.run = a.run AND b.prefix = a.prefix + 1
