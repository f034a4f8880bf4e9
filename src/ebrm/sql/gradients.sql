-- The norm of the planner's gradient through each term, and how often the whole is clipped.
SELECT task, run, iteration, avg(step_gradient) AS step, avg(transition_gradient) AS transition,
       avg(smoothness_gradient) AS smoothness, avg(anchor_gradient) AS anchor, avg(gradient) AS total,
       avg(CASE WHEN gradient > 1 THEN 1.0 ELSE 0.0 END) AS clipped
FROM ebrm_iterations
GROUP BY task, run, iteration
ORDER BY task, run, iteration
