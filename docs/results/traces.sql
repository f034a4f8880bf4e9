-- Each trace's label and scores, without its texts. Higher scores predict a right answer.
-- Kinetics at any γ is momentum + curvature - γ * reasoning_entropy.
SELECT dataset, id, correct, truncated, coalesce(at_budget, false) AS at_budget, response_tokens,
       momentum, curvature, k.entropy AS reasoning_entropy, s.* EXCLUDE (scored)
FROM traces t
JOIN kinetics k ON k.trace_id = t.trace_id
JOIN (
    SELECT trace_id AS scored,
           max(value) FILTER (WHERE method = 'kinetics') AS kinetics,
           max(value) FILTER (WHERE method = 'coe_r') AS coe_r,
           max(value) FILTER (WHERE method = 'coe_c') AS coe_c,
           max(value) FILTER (WHERE method = 'max_prob') AS max_prob,
           max(value) FILTER (WHERE method = 'logprob') AS logprob,
           max(value) FILTER (WHERE method = 'entropy') AS entropy,
           max(value) FILTER (WHERE method = 'temp_scaled') AS temp_scaled,
           max(value) FILTER (WHERE method = 'logit_energy') AS logit_energy,
           max(value) FILTER (WHERE method = 'self_certainty') AS self_certainty,
           max(value) FILTER (WHERE method = 'length') AS length
    FROM scores
    GROUP BY trace_id
) s ON scored = t.trace_id
ORDER BY dataset, id
