-- How much each of the first 20 steps adds to the answer's log-probability, by how the trace ends.
SELECT dataset AS panel, run AS part, CASE WHEN correct THEN 'right' WHEN NOT correct THEN 'wrong' ELSE 'unlabelled' END AS series,
       step, avg(value) AS gain, stddev(value) / sqrt(count(*)) AS gain_error
FROM step_scores JOIN traces USING (trace_id)
WHERE method = 'info_gain' AND value IS NOT NULL AND step < 20
GROUP BY dataset, run, correct, step
