-- The latent trajectory (arXiv 2510.10494): how well each move from run to run points along the whole move.
-- A run is $run_tokens tokens of the reasoning. It needs every token's states at all layers.
-- direction: higher
-- scope: trace
-- param: run_tokens = 500
SELECT trace_id, avg(value) AS value
FROM (
    SELECT trace_id, path_alignment(run, state) AS value
    FROM (
        SELECT h.trace_id, layer, run, vector_mean(state) AS state
        FROM (
            SELECT trace_id, position, CAST(floor((row_number() OVER (PARTITION BY trace_id ORDER BY position) - 1) / $run_tokens) AS BIGINT) AS run
            FROM tokens
            WHERE segment = 'reasoning'
        ) AS t
        JOIN hidden h ON h.trace_id = t.trace_id AND h.position = t.position
        WHERE layer > 0
        GROUP BY h.trace_id, layer, run
    ) AS runs
    GROUP BY trace_id, layer
    HAVING count(*) > 1
) AS layers
GROUP BY trace_id
HAVING count(value) = (SELECT max(layer) FROM pooled)
