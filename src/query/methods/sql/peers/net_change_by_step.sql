-- The latent trajectory (arXiv 2510.10494) over steps: how far the mean state moves from the first step to the last, for each step.
-- direction: higher
-- scope: shard
SELECT trace_id, avg(value) AS value
FROM (
    SELECT trace_id, path_chord(step, mean) / count(*) AS value
    FROM pooled
    WHERE step IS NOT NULL AND layer > 0 AND cardinality(mean) > 0
    GROUP BY trace_id, layer
    HAVING count(*) > 1
) AS layers
GROUP BY trace_id
HAVING count(value) = (SELECT max(layer) FROM pooled)
