-- The share of all generators' responses to a question that give this one's answer; 0 with no answer.
-- direction: higher
-- scope: trace
-- needs: samples
-- kind: probability
SELECT trace_id, CASE WHEN answer_key IS NULL THEN 0.0 ELSE CAST(votes AS DOUBLE) / responses END AS value
FROM (
    SELECT trace_id, answer_key, skipped,
        count(*) OVER (PARTITION BY dataset, question_id, question, answer_key) AS votes,
        count(*) OVER (PARTITION BY dataset, question_id, question) AS responses,
        count(*) OVER (PARTITION BY dataset, question_id, question, generator) AS own_responses
    FROM traces
    WHERE skipped IS DISTINCT FROM 'missing response'
) AS counted
WHERE responses > own_responses AND skipped IS NULL
