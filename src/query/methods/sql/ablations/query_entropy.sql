-- Kinetics with the entropy that follows the query: that of the first response token.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
SELECT trace_id, momentum + curvature - $gamma * query_entropy AS value
FROM kinetics
JOIN (
    SELECT trace_id, first_value(entropy ORDER BY position) AS query_entropy
    FROM tokens
    WHERE segment <> 'prompt'
    GROUP BY trace_id
) AS queries USING (trace_id)
