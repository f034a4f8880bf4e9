-- Means over the test examples and the seeds, for up to three runs with the fewest changed flags.
WITH main AS (
  SELECT task, run FROM (
    SELECT task, run, rank() OVER (PARTITION BY task ORDER BY cardinality(string_to_array(run, '='))) AS changes,
           row_number() OVER (PARTITION BY task ORDER BY cardinality(string_to_array(run, '=')), run) AS place
    FROM (SELECT DISTINCT task, run FROM ebrm_runs) AS runs
  ) AS ranked WHERE changes = 1 AND place <= 3
), planned AS (
  SELECT task, run, iteration, avg(score) AS score, avg(energy) AS energy
  FROM ebrm_iterations i LEFT SEMI JOIN main m ON m.task = i.task AND m.run = i.run
  GROUP BY task, run, iteration
)
SELECT task AS panel, run AS series, iteration, score,
       energy - first_value(energy) OVER (PARTITION BY task, run ORDER BY iteration) AS energy_change
FROM planned
UNION ALL
SELECT p.task, p.run || ', direct', iteration, direct, NULL
FROM planned p
JOIN (SELECT task, run, avg(direct) AS direct FROM ebrm_examples GROUP BY task, run) d ON d.task = p.task AND d.run = p.run
