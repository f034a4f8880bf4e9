-- Chain-of-Embedding's complex score (arXiv 2410.13640).
-- direction: higher
-- scope: trace
SELECT trace_id, path_coe_c(layer, mean) AS value
FROM pooled
WHERE segment = 'reasoning' AND step IS NULL
GROUP BY trace_id
