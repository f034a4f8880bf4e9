-- Kinetics with the reasoning span moved by $shift tokens, which is -1 or 1, and cut at the
-- trace's end. It needs every layer in `hidden`.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
-- param: shift = 1
WITH spans AS (
    SELECT traces.trace_id AS trace, prompt_tokens,
        min(position) + CAST($shift AS INT) AS span_start, max(position) + CAST($shift AS INT) AS span_end
    FROM traces JOIN tokens ON tokens.trace_id = traces.trace_id
    WHERE segment = 'reasoning'
    GROUP BY traces.trace_id, prompt_tokens
),
states AS (
    SELECT trace, layer, CAST(state AS FLOAT[]) AS state, true AS from_hidden
    FROM spans JOIN hidden ON trace_id = trace
    WHERE position BETWEEN span_start AND span_end AND position >= prompt_tokens
    UNION ALL
    -- The prompt's last token is in `pooled`, whether or not `hidden` has it.
    SELECT trace, layer, last AS state, false AS from_hidden
    FROM spans JOIN pooled ON trace_id = trace
    WHERE segment = 'prompt' AND span_start < prompt_tokens
),
means AS (
    SELECT trace, layer, vector_mean(state) AS state
    FROM states
    GROUP BY trace, layer
    HAVING bool_or(from_hidden)
),
paths AS (
    SELECT trace, path_momentum(layer, state) + path_curvature(layer, state) AS motion
    FROM means
    GROUP BY trace
    HAVING count(*) = (SELECT max(layer) + 1 FROM pooled)
)
SELECT trace_id, motion - $gamma * entropy AS value
FROM paths
JOIN (
    SELECT trace_id, avg(entropy) AS entropy
    FROM spans JOIN tokens ON trace_id = trace
    WHERE position BETWEEN span_start AND span_end
    GROUP BY trace_id
) AS uncertainty ON trace_id = trace
