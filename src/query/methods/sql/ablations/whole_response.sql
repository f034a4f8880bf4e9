-- Kinetics over the whole response: reasoning, tags and answer.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
SELECT trace_id, motion - $gamma * entropy AS value
FROM (
    SELECT trace_id, path_momentum(layer, state) + path_curvature(layer, state) AS motion, min(tokens) AS pooled_tokens
    FROM (
        SELECT trace_id, layer, vector_mean(mean, tokens) AS state, sum(tokens) AS tokens
        FROM pooled
        WHERE segment <> 'prompt' AND step IS NULL AND cardinality(mean) > 0
        GROUP BY trace_id, layer
    ) AS means
    GROUP BY trace_id
) AS paths
JOIN (
    SELECT trace_id, avg(entropy) AS entropy, count(*) AS all_tokens
    FROM tokens
    WHERE segment <> 'prompt'
    GROUP BY trace_id
) AS uncertainty USING (trace_id)
-- An import of pooled states may lack the answer's.
WHERE pooled_tokens = all_tokens
