-- The share of one generator's responses to a question that give this one's answer; 0 with no answer.
-- direction: higher
-- scope: trace
-- needs: samples
-- kind: probability
SELECT trace_id, CASE WHEN answer_key IS NULL THEN 0.0 ELSE CAST(votes AS DOUBLE) / responses END AS value
FROM (
    SELECT trace_id, answer_key, skipped,
        count(*) OVER (PARTITION BY dataset, question_id, question, generator, answer_key) AS votes,
        count(*) OVER (PARTITION BY dataset, question_id, question, generator) AS responses
    FROM traces
    WHERE skipped IS DISTINCT FROM 'missing response'
) AS counted
WHERE responses > 1 AND skipped IS NULL
