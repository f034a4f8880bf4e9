-- Kinetics over the layers from $first to $last, as shares of the depth and rounded outwards.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
-- param: first = 0
-- param: last = 1
SELECT trace_id, motion - $gamma * entropy AS value
FROM kinetics
JOIN (
    SELECT trace_id, path_momentum(layer, mean) + path_curvature(layer, mean) AS motion
    FROM pooled
    CROSS JOIN (SELECT max(layer) AS depth FROM pooled) AS model
    WHERE segment = 'reasoning' AND step IS NULL
        AND layer BETWEEN floor($first * CAST(depth AS DOUBLE) + 1e-9) AND ceil($last * CAST(depth AS DOUBLE) - 1e-9)
    GROUP BY trace_id
) AS paths USING (trace_id)
