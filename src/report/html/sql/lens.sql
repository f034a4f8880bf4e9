-- The answer's probability at each layer, as a mean over the steps before and after the text states it.
SELECT dataset AS panel, l.run AS part, CASE WHEN stated THEN 'stated' ELSE 'not yet stated' END AS series,
       layer, avg(l.probability) AS probability
FROM lens l
JOIN commitment c ON c.trace_id = l.trace_id AND c.run = l.run AND c.step = l.step
JOIN traces t ON t.trace_id = l.trace_id
GROUP BY dataset, l.run, stated, layer
