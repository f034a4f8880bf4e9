-- Chain-of-Embedding's real score (arXiv 2410.13640) of a single step.
-- direction: higher
-- scope: shard
-- unit: step
SELECT trace_id, step, path_coe_r(layer, mean) AS value
FROM pooled
WHERE step IS NOT NULL
GROUP BY trace_id, step
