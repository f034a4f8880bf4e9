-- Kinetics without the division by the distance from the first layer to the last.
-- direction: higher
-- scope: trace
-- param: gamma = 0.8
SELECT trace_id, (momentum + curvature) * chord - $gamma * entropy AS value
FROM kinetics
JOIN (
    SELECT trace_id, path_chord(layer, mean) AS chord
    FROM pooled
    WHERE segment = 'reasoning' AND step IS NULL
    GROUP BY trace_id
) AS chords USING (trace_id)
