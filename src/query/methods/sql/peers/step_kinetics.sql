-- CoT-Kinetics' energy (arXiv 2505.13408) of a single step.
-- direction: higher
-- scope: shard
-- unit: step
-- param: gamma = 0.8
SELECT paths.trace_id, paths.step, motion - $gamma * entropy AS value
FROM (
    SELECT trace_id, step, path_momentum(layer, mean) + path_curvature(layer, mean) AS motion
    FROM pooled
    WHERE step IS NOT NULL
    GROUP BY trace_id, step
) AS paths
JOIN (
    SELECT trace_id, step, avg(entropy) AS entropy FROM tokens WHERE step IS NOT NULL GROUP BY trace_id, step
) AS uncertainty ON uncertainty.trace_id = paths.trace_id AND uncertainty.step = paths.step
