-- How far the last point is from h before and after planning, and how far it has travelled.
-- `answers` is the number of different planned answers that one seed gives.
WITH points AS (
  SELECT *, max(step) OVER own AS last_step, max(iteration) OVER own AS iterations
  FROM ebrm_trajectories
  WINDOW own AS (PARTITION BY task, run, seed, example)
), ends AS (
  SELECT * FROM points WHERE step = last_step
), seeds AS (
  SELECT e.task, e.run, avg(norm(e.h)) AS h_norm, avg(distance(a.z, e.h)) AS drift_before,
         avg(distance(b.z, e.h)) AS drift, avg(distance(a.z, b.z)) AS travel,
         count(DISTINCT e.planned_answer) AS answers
  FROM ebrm_examples e
  JOIN ends a ON a.task = e.task AND a.run = e.run AND a.seed = e.seed AND a.example = e.example
  JOIN ends b ON b.task = e.task AND b.run = e.run AND b.seed = e.seed AND b.example = e.example
  WHERE a.iteration = 0 AND b.iteration = b.iterations
  GROUP BY e.task, e.run, e.seed
)
SELECT task, run, avg(h_norm) AS h_norm, avg(drift_before) AS drift_before, avg(drift) AS drift,
       avg(travel) AS travel, avg(answers) AS answers
FROM seeds
GROUP BY task, run
ORDER BY task, run
