-- Every label of a step's importance that the store has.
SELECT trace_id, step, 'consequential' AS label, run, reward, consequential AS important,
    advantage, half_advantage, half_consequential
FROM advantages WHERE consequential IS NOT NULL
UNION ALL
SELECT n.trace_id, n.step, 'important', n.run, '', n.important,
    NULL AS advantage, NULL AS half_advantage, NULL AS half_consequential
FROM necessity n
-- A trace that was graded anew has none until it is measured again.
JOIN traces t ON t.trace_id = n.trace_id AND t.gold = n.answer AND t.correct
WHERE n.important IS NOT NULL
