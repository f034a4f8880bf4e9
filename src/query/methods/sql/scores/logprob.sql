-- The mean log-probability, which ranks as inverse perplexity does.
-- direction: higher
-- scope: trace
SELECT trace_id, avg(logprob) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
-- An API may give no value for the least likely tokens, and the mean of the others would be too high.
HAVING count(logprob) = count(*)
