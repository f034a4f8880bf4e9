-- Each layer's share of the term, in units of the path's chord, over up to 200 right and 200 wrong traces.
WITH drawn AS (
  SELECT trace_id, dataset, correct,
         row_number() OVER (PARTITION BY dataset, correct ORDER BY @DRAW, trace_id) AS place
  FROM traces WHERE correct IS NOT NULL AND skipped IS NULL
), points AS (
  SELECT trace_id, dataset, correct, layer, mean
  FROM drawn JOIN pooled USING (trace_id)
  WHERE place <= 200 AND segment = 'reasoning' AND step IS NULL
), sides AS (
  SELECT trace_id, dataset, correct, layer, distance(lag(mean) OVER path, mean) AS a,
         distance(mean, lead(mean) OVER path) AS b, distance(lag(mean) OVER path, lead(mean) OVER path) AS c
  FROM points
  WINDOW path AS (PARTITION BY trace_id ORDER BY layer)
), terms AS (
  -- The second difference follows from the triangle's sides by the parallelogram law.
  SELECT dataset, correct, layer, a / chord AS m,
         CASE WHEN c IS NOT NULL THEN sqrt(greatest(2 * a * a + 2 * b * b - c * c, 0)) / chord END AS k
  FROM sides
  JOIN (SELECT trace_id, path_chord(layer, mean) AS chord FROM points GROUP BY trace_id) AS chords USING (trace_id)
  WHERE chord > 0
), means AS (
  SELECT dataset AS panel, CASE WHEN correct THEN 'right' ELSE 'wrong' END AS series, layer,
         avg(m) AS momentum, stddev(m) / sqrt(count(m)) AS momentum_error,
         avg(k) AS curvature, stddev(k) / sqrt(count(k)) AS curvature_error
  FROM terms
  GROUP BY dataset, correct, layer
), midpoints AS (
  SELECT *, nullif(avg(momentum) OVER pair, 0) AS m, nullif(avg(curvature) OVER pair, 0) AS k
  FROM means
  WINDOW pair AS (PARTITION BY panel, layer)
)
SELECT * EXCEPT (m, k), momentum / m AS momentum_ratio, momentum_error / m AS momentum_ratio_error,
       curvature / k AS curvature_ratio, curvature_error / k AS curvature_ratio_error
FROM midpoints
