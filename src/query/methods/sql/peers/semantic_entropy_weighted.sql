-- Semantic entropy (arXiv 2302.09664), in which an answer's probability is the sum of its responses' own.
-- direction: lower
-- scope: trace
-- needs: samples
WITH responses AS (
    SELECT trace_id, dataset, question_id, question, generator, answer_key, total,
        -- A response with no answer is a class of its own.
        CASE WHEN answer_key IS NULL THEN trace_id END AS alone
    FROM traces
    JOIN (
        SELECT trace_id, sum(logprob) AS total FROM tokens WHERE segment <> 'prompt' GROUP BY trace_id HAVING count(logprob) = count(*)
    ) AS totals USING (trace_id)
), with_largest AS (
    SELECT *, max(total) OVER (PARTITION BY dataset, question_id, question, generator, answer_key, alone) AS largest FROM responses
), classes AS (
    SELECT *, largest + ln(sum(exp(total - largest)) OVER (PARTITION BY dataset, question_id, question, generator, answer_key, alone)) AS log_mass
    FROM with_largest
)
SELECT trace_id, value
FROM (SELECT trace_id, -avg(log_mass) OVER own AS value, count(*) OVER own AS responses FROM classes WINDOW own AS (PARTITION BY dataset, question_id, question, generator)) AS averaged
WHERE responses > 1
