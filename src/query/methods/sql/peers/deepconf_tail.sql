-- DeepConf (arXiv 2508.15260): the mean confidence of the response's last tokens.
-- direction: higher
-- scope: trace
-- param: tail_tokens = 2048
WITH confidences AS (
    -- A store that has no confidences takes the five likeliest tokens in place of twenty.
    SELECT trace_id, position, CAST(CASE
        WHEN (SELECT count(confidence) FROM tokens) > 0 THEN confidence
        WHEN cardinality(top_logits) = 5 THEN top_logits[1] - array_avg(top_logits) - ln(max_prob)
    END AS DOUBLE) AS confidence
    FROM tokens
    WHERE segment <> 'prompt'
)
SELECT trace_id, avg(confidence) AS value
FROM (SELECT *, row_number() OVER (PARTITION BY trace_id ORDER BY position DESC) AS from_end FROM confidences) AS numbered
WHERE from_end <= $tail_tokens
GROUP BY trace_id
HAVING count(confidence) = count(*)
