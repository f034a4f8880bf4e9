-- The mean state along the direction from wrong traces to right ones, at $depth of the layers.
-- direction: higher
-- kind: trained
-- param: depth = 0.6
WITH own AS (
    SELECT t.trace_id, dataset, fold, correct, mean
    FROM traces t
    JOIN folds f ON f.trace_id = t.trace_id
    JOIN pooled p ON p.trace_id = t.trace_id
    WHERE segment = 'reasoning' AND step IS NULL AND cardinality(mean) > 0
        AND layer = (SELECT round($depth * max(layer)) FROM pooled)
), classes AS (
    SELECT dataset, held_out, vector_mean(mean) FILTER (WHERE correct) AS of_right, vector_mean(mean) FILTER (WHERE NOT correct) AS of_wrong
    FROM (SELECT DISTINCT fold AS held_out FROM folds) AS all_folds
    JOIN own ON fold <> held_out
    GROUP BY dataset, held_out
    HAVING count(*) FILTER (WHERE correct) >= 8 AND count(*) FILTER (WHERE NOT correct) >= 8
)
-- Each fold has a direction of its own. Measured from the origin, the folds' values would have different offsets.
SELECT trace_id, dot(mean - (of_right + of_wrong) / 2, of_right - of_wrong) / distance(of_right, of_wrong) AS value
FROM classes c
JOIN own ON own.dataset = c.dataset AND fold = held_out
