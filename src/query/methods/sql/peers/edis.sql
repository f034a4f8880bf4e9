-- EDIS (arXiv 2602.01288): how often the entropy jumps during the response, weighted by its variance.
-- direction: lower
-- scope: trace
-- param: burst = 1.36
-- param: rebound = 1.33
SELECT trace_id,
    (count(*) FILTER (WHERE later - entropy > $burst) + count(*) FILTER (WHERE entropy - lowest > $rebound))
        * (1 + var_pop(entropy)) / 2 AS value
FROM (
    SELECT trace_id, entropy,
        lead(entropy, 5) OVER (PARTITION BY trace_id ORDER BY position) AS later,
        min(entropy) OVER (PARTITION BY trace_id ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS lowest
    FROM tokens
    WHERE segment <> 'prompt'
) AS entropies
GROUP BY trace_id
