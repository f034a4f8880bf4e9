-- The three terms of CoT-Kinetics (arXiv 2505.13408) for each trace.
-- scope: trace
SELECT trace_id, momentum, curvature, entropy
FROM (
    SELECT trace_id, path_momentum(layer, mean) AS momentum, path_curvature(layer, mean) AS curvature
    FROM pooled
    WHERE segment = 'reasoning' AND step IS NULL
    GROUP BY trace_id
) AS paths
JOIN (
    SELECT trace_id, avg(entropy) AS entropy
    FROM tokens
    WHERE segment = 'reasoning'
    GROUP BY trace_id
) AS uncertainty USING (trace_id)
