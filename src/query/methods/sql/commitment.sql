-- Where belief and text part, step by step (arXiv 2605.11746). The kinds do not exclude one another.
-- The layer is a number, or -1 for the last, or -2 for each step's best even one.
-- param: layer = -1
-- param: threshold = 0.3
-- param: still = 0.05
-- param: jump = 0.3
-- param: vacuous = 0.001
WITH beliefs AS (
    SELECT l.trace_id, l.run, l.step, l.target,
        max(l.probability) AS probability,
        max(l.probability) - max(l.probability_before) AS change,
        bool_or(l.correct) AND NOT bool_or(l.correct_before) AS turns_right
    FROM lens l
    JOIN (SELECT run, max(layer) AS last_layer FROM lens GROUP BY run) depths ON depths.run = l.run
    JOIN traces t ON t.trace_id = l.trace_id
    -- A trace with no answer is left out, and so is one that was graded anew until it is measured again.
    WHERE t.answer IS NOT NULL
        AND l.answer = CASE l.target WHEN 'own' THEN t.answer ELSE t.gold END
        AND coalesce(l.gold, '') = coalesce(t.gold, '')
        AND (l.layer = $layer OR $layer = -1 AND l.layer = last_layer OR $layer = -2 AND l.layer % 2 = 0)
    GROUP BY l.trace_id, l.run, l.step, l.target
),
readings AS (
    SELECT b.*, s.novel, s.corrects, b.probability > $threshold AS committed,
        CASE b.target WHEN 'own' THEN s.states_own ELSE s.states_gold END AS states_answer
    FROM beliefs b JOIN statements s ON s.trace_id = b.trace_id AND s.step = b.step
),
series AS (
    SELECT *,
        coalesce(step >= min(CASE WHEN states_answer THEN step END) OVER whole, false) AS stated,
        -- The first step from which the model stays committed to the end.
        coalesce(max(CASE WHEN NOT committed THEN step END) OVER whole, -1) + 1 AS settled
    FROM readings
    WINDOW whole AS (PARTITION BY trace_id, run)
)
SELECT trace_id, run, step, probability, change, committed, stated,
    committed AND NOT stated AS premature_convergence,
    step > settled AND abs(change) < $still AND NOT states_answer AS confabulated_step,
    stated AND NOT committed AS contradictory_state,
    abs(change) > $jump AND NOT novel AS hidden_jump,
    CASE WHEN turns_right IS NOT NULL THEN turns_right AND NOT corrects END AS silent_correction,
    abs(change) < $vacuous AS vacuous
FROM series
ORDER BY trace_id, run, step
