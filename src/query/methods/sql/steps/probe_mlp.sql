-- An MLP probe's probability that a step has the probe's label.
-- direction: higher
-- scope: trace
-- unit: step
-- importance: only
-- kind: trained
SELECT trace_id, step, run, probability AS value
FROM probes
WHERE reader = 'mlp' AND step IS NOT NULL
