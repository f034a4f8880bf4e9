-- Chain-of-Embedding's real score (arXiv 2410.13640).
-- direction: higher
-- scope: trace
SELECT trace_id, path_coe_r(layer, mean) AS value
FROM pooled
WHERE segment = 'reasoning' AND step IS NULL
GROUP BY trace_id
