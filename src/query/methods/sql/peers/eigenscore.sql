-- EigenScore (INSIDE, arXiv 2402.03744): how far apart a question's responses end, at the middle layer.
-- direction: lower
-- scope: trace
-- needs: samples
WITH responses AS (
    SELECT trace_id, last_segment, min(trace_id) OVER (PARTITION BY dataset, question_id, question, generator) AS first_trace
    FROM traces
    JOIN (SELECT trace_id, last_value(segment ORDER BY position) AS last_segment FROM tokens GROUP BY trace_id) AS ends USING (trace_id)
)
SELECT trace_id, value
FROM (
    SELECT first_trace, eigenscore(r.trace_id, last) AS value
    FROM responses r
    JOIN pooled p ON p.trace_id = r.trace_id AND p.segment = r.last_segment
    WHERE step IS NULL AND cardinality(last) > 0 AND layer = (SELECT max(layer) / 2 FROM pooled)
    GROUP BY first_trace
    HAVING count(*) > 1
) AS questions
JOIN responses USING (first_trace)
