-- The mean energy of a trace's steps between each layer and the next.
WITH means AS (SELECT trace_id, layer, avg(energy) AS e FROM energies GROUP BY trace_id, layer)
SELECT dataset AS panel, CASE WHEN correct THEN 'right' WHEN NOT correct THEN 'wrong' ELSE 'unlabelled' END AS series,
       layer, avg(e) AS energy, stddev(e) / sqrt(count(e)) AS energy_error
FROM means JOIN traces USING (trace_id)
GROUP BY dataset, correct, layer
