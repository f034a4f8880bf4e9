-- What the last point decodes to at each iteration of the planner, and the energy beside it.
SELECT task, run, iteration, avg(score) AS score, avg(loss) AS loss, avg(energy) AS energy
FROM ebrm_iterations
GROUP BY task, run, iteration
ORDER BY task, run, iteration
