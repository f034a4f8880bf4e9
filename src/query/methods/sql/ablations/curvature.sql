-- The curvature term alone.
-- direction: higher
-- scope: trace
SELECT trace_id, curvature AS value
FROM kinetics
