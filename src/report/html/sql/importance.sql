-- The share of a trace's steps that are labelled so, by the fifth of the trace in which they lie.
WITH labels AS (
@IMPORTANCE_LABELS
),
shares AS (
  SELECT l.trace_id, label || ' (' || trim(run || ' ' || reward) || ')' AS series,
         floor(5 * (step + 0.5) / steps) / 5 + 0.1 AS position, avg(CAST(important AS DOUBLE)) AS s
  FROM labels l
  JOIN (SELECT trace_id, count(*) AS steps FROM steps GROUP BY trace_id) n ON n.trace_id = l.trace_id
  GROUP BY 1, 2, 3
)
SELECT dataset AS panel, series, position, avg(s) AS share, stddev(s) / sqrt(count(s)) AS share_error
FROM shares JOIN traces USING (trace_id)
GROUP BY dataset, series, position
