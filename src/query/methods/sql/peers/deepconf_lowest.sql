-- DeepConf (arXiv 2508.15260): the mean confidence of the least confident group of consecutive tokens.
-- direction: higher
-- scope: trace
-- param: group_tokens = 2048
WITH confidences AS (
    -- A store that has no confidences takes the five likeliest tokens in place of twenty.
    SELECT trace_id, position, CAST(CASE
        WHEN (SELECT count(confidence) FROM tokens) > 0 THEN confidence
        WHEN cardinality(top_logits) = 5 THEN top_logits[1] - array_avg(top_logits) - ln(max_prob)
    END AS DOUBLE) AS confidence
    FROM tokens
    WHERE segment <> 'prompt'
), sums AS (
    SELECT trace_id, CAST(row_number() OVER own AS BIGINT) AS number, sum(confidence) OVER own AS so_far,
        CAST(least($group_tokens, count(*) OVER whole) AS BIGINT) AS size, count(confidence) OVER whole = count(*) OVER whole AS is_known
    FROM confidences
    WINDOW own AS (PARTITION BY trace_id ORDER BY position), whole AS (PARTITION BY trace_id)
), token_groups AS (
    -- A group ends at every token from the size on. A shorter response is one group.
    SELECT a.trace_id, (a.so_far - coalesce(b.so_far, 0)) / a.size AS confidence
    FROM sums a
    LEFT JOIN sums b ON b.trace_id = a.trace_id AND b.number = a.number - a.size
    WHERE a.number >= a.size AND a.is_known
)
SELECT trace_id, min(confidence) AS value
FROM token_groups
GROUP BY trace_id
