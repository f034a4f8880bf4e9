-- The share of the steps that are labelled so, by the fifth of the trace in which they lie.
WITH labels AS (
@IMPORTANCE_LABELS
)
SELECT dataset AS panel, label || ' (' || trim(run || ' ' || reward) || ')' AS series,
       floor(5 * (step + 0.5) / steps) / 5 + 0.1 AS position, avg(CAST(important AS DOUBLE)) AS share
FROM labels l
JOIN traces t ON t.trace_id = l.trace_id
JOIN (SELECT trace_id, count(*) AS steps FROM steps GROUP BY trace_id) n ON n.trace_id = l.trace_id
GROUP BY 1, 2, 3
