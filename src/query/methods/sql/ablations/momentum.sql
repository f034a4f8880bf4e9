-- The momentum term alone.
-- direction: higher
-- scope: trace
SELECT trace_id, momentum AS value
FROM kinetics
