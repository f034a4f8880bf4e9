-- The mean norm of the planner's gradient through each term.
WITH main AS (
  SELECT task, run FROM (
    SELECT task, run, rank() OVER (PARTITION BY task ORDER BY cardinality(string_to_array(run, '='))) AS changes,
           row_number() OVER (PARTITION BY task ORDER BY cardinality(string_to_array(run, '=')), run) AS place
    FROM (SELECT DISTINCT task, run FROM ebrm_runs) AS runs
  ) AS ranked WHERE changes = 1 AND place <= 3
)
SELECT task AS panel, run AS part, series, iteration,
       avg(CASE series WHEN 'step' THEN step_gradient WHEN 'transition' THEN transition_gradient
           WHEN 'smoothness' THEN smoothness_gradient ELSE anchor_gradient END) AS norm
FROM ebrm_iterations i LEFT SEMI JOIN main m ON m.task = i.task AND m.run = i.run
CROSS JOIN (VALUES ('step'), ('transition'), ('smoothness'), ('anchor')) AS terms (series)
GROUP BY task, run, series, iteration
