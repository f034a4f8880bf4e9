-- The latent trajectory (arXiv 2510.10494) over steps: the length of the mean state's path from step to step.
-- direction: lower
-- scope: shard
SELECT trace_id, avg(value) AS value
FROM (
    SELECT trace_id, path_length(step, mean) AS value
    FROM pooled
    WHERE step IS NOT NULL AND layer > 0 AND cardinality(mean) > 0
    GROUP BY trace_id, layer
    HAVING count(*) > 1
) AS layers
GROUP BY trace_id
HAVING count(value) = (SELECT max(layer) FROM pooled)
