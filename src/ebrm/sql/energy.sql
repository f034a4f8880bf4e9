-- The energy before and after planning, and Pearson's r between the latter and the error.
-- r is taken within each seed, since every energy has its own offset and scale.
WITH seeds AS (
  SELECT e.task, e.run, avg(i.energy) AS energy_before, avg(e.energy) AS energy,
         CASE WHEN min(e.energy) < max(e.energy) AND min(e.planned) < max(e.planned)
           THEN corr(e.energy, CASE WHEN e.task = 'arithmetic' THEN e.planned ELSE 1 - e.planned END)
         END AS r
  FROM ebrm_examples e
  JOIN ebrm_iterations i ON i.task = e.task AND i.run = e.run AND i.seed = e.seed AND i.example = e.example
  WHERE i.iteration = 0
  GROUP BY e.task, e.run, e.seed
)
SELECT task, run, avg(energy_before) AS energy_before, avg(energy) AS energy,
       avg(r) AS r, min(r) AS r_min, max(r) AS r_max
FROM seeds
GROUP BY task, run
ORDER BY task, run
