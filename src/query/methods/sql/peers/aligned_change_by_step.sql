-- The latent trajectory (arXiv 2510.10494) over steps: how well each move from step to step points along the whole move.
-- direction: higher
-- scope: shard
SELECT trace_id, avg(value) AS value
FROM (
    SELECT trace_id, path_alignment(step, mean) AS value
    FROM pooled
    WHERE step IS NOT NULL AND layer > 0 AND cardinality(mean) > 0
    GROUP BY trace_id, layer
    HAVING count(*) > 1
) AS layers
GROUP BY trace_id
HAVING count(value) = (SELECT max(layer) FROM pooled)
