-- CoCoA (arXiv 2502.04964): the share of the other responses that disagree with this one, times minus its mean log-probability.
-- direction: lower
-- scope: trace
-- needs: samples
SELECT trace_id, uncertainty * (responses - votes) / (responses - 1) AS value
FROM (
    SELECT trace_id,
        CASE WHEN answer_key IS NULL THEN 1 ELSE count(*) OVER (PARTITION BY dataset, question_id, question, generator, answer_key) END AS votes,
        count(*) OVER (PARTITION BY dataset, question_id, question, generator) AS responses
    FROM traces
    WHERE skipped IS DISTINCT FROM 'missing response'
) AS counted
JOIN (
    SELECT trace_id, -avg(logprob) AS uncertainty FROM tokens WHERE segment <> 'prompt' GROUP BY trace_id HAVING count(logprob) = count(*)
) AS own USING (trace_id)
WHERE responses > 1
