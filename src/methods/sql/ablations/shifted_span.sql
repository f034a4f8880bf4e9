-- Kinetics with the reasoning span moved by $shift tokens, which is -1 or 1, and cut at the
-- trace's end. It needs every layer in `hidden`.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
-- param: shift = 1
WITH spans AS (
    SELECT trace_id, min(position) + CAST($shift AS INT) AS span_start, max(position) + CAST($shift AS INT) AS span_end
    FROM tokens
    WHERE segment = 'reasoning'
    GROUP BY trace_id
),
starts AS (
    SELECT trace_id, prompt_tokens FROM traces
),
states AS (
    SELECT trace_id, layer, CAST(state AS FLOAT[]) AS state
    FROM spans JOIN starts USING (trace_id) JOIN hidden USING (trace_id)
    WHERE position BETWEEN span_start AND span_end AND position >= prompt_tokens
    UNION ALL
    -- The prompt's last token is in `pooled`, whether or not `hidden` has it.
    SELECT trace_id, layer, last AS state
    FROM spans JOIN starts USING (trace_id) JOIN pooled USING (trace_id)
    WHERE segment = 'prompt' AND span_start < prompt_tokens
        AND trace_id IN (
            SELECT trace_id FROM hidden GROUP BY trace_id
            HAVING count(DISTINCT layer) = (SELECT max(layer) + 1 FROM pooled)
        )
)
SELECT trace_id, motion - $gamma * entropy AS value
FROM (
    SELECT trace_id, path_momentum(layer, state) + path_curvature(layer, state) AS motion, count(*) AS layers
    FROM (SELECT trace_id, layer, vector_mean(state) AS state FROM states GROUP BY trace_id, layer) AS means
    GROUP BY trace_id
) AS paths
JOIN (
    SELECT trace_id, avg(entropy) AS entropy
    FROM spans JOIN tokens USING (trace_id)
    WHERE position BETWEEN span_start AND span_end
    GROUP BY trace_id
) AS uncertainty USING (trace_id)
WHERE layers = (SELECT max(layer) + 1 FROM pooled)
