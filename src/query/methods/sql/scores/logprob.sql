-- The mean log-probability, which ranks as inverse perplexity does.
-- direction: higher
-- scope: trace
SELECT trace_id, avg(logprob) AS value
FROM tokens
WHERE segment = 'reasoning'
GROUP BY trace_id
