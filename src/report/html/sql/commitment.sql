-- The share of the steps at which the model is committed, and at which its text has stated the answer,
-- by the fifth of the trace in which they end.
WITH placed AS (
  SELECT dataset, run, committed, stated,
         ceil(5.0 * (step + 1) / count(*) OVER (PARTITION BY trace_id, run)) / 5 AS position
  FROM commitment JOIN traces USING (trace_id)
)
SELECT dataset AS panel, run AS part, series, position,
       avg(CAST(CASE series WHEN 'committed' THEN committed ELSE stated END AS DOUBLE)) AS share
FROM placed CROSS JOIN (VALUES ('committed'), ('stated')) AS kinds (series)
GROUP BY dataset, run, series, position
