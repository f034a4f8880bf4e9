-- Kinetics on the last reasoning token's states, in place of the mean.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
SELECT trace_id, motion - $gamma * entropy AS value
FROM kinetics
JOIN (
    SELECT trace_id, path_momentum(layer, last) + path_curvature(layer, last) AS motion
    FROM pooled
    WHERE segment = 'reasoning' AND step IS NULL
    GROUP BY trace_id
) AS paths USING (trace_id)
