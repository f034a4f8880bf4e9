-- CoT-Kinetics' momentum and curvature, of the trajectories in place of the path through the layers.
WITH paths AS (
  SELECT task, run, iteration, path_momentum(step, z) AS momentum, path_curvature(step, z) AS curvature
  FROM ebrm_trajectories
  GROUP BY task, run, seed, example, iteration
)
SELECT task, run, iteration, avg(momentum) AS momentum, avg(curvature) AS curvature
FROM paths
GROUP BY task, run, iteration
ORDER BY task, run, iteration
