-- Kinetics at each weight of its entropy. The peak is optimistic: the table of γ has the held-out figure.
SELECT dataset AS panel, 'kinetics' AS series, gamma, auroc(momentum + curvature - gamma * entropy, correct) AS auroc
FROM kinetics JOIN traces USING (trace_id)
CROSS JOIN (SELECT unnest(array_append(range(0, 101, 4), 0.8)) AS gamma) AS grid
GROUP BY dataset, gamma
