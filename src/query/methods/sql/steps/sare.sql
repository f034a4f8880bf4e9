-- SARE's energy: how much the likeness among a step's tokens changes from layer to layer.
-- direction: higher
-- scope: trace
-- unit: step
SELECT s.trace_id, s.step, e.value
FROM steps s
LEFT JOIN (
    SELECT trace_id, step, CASE WHEN count(energy) = count(*) THEN sum(energy) END AS value
    FROM energies
    GROUP BY trace_id, step
) e ON e.trace_id = s.trace_id AND e.step = s.step
