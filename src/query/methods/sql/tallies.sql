-- For each prefix, run and reward: the rollouts that were rewarded, and all of them.
WITH rewards AS (
    SELECT trace_id, run, 'same' AS reward, prefix, rollout, CAST(same AS INT) AS hit FROM rollouts
    UNION ALL
    SELECT r.trace_id, r.run, 'correct', r.prefix, r.rollout, CAST(r.correct AS INT)
    FROM rollouts r JOIN traces t ON t.trace_id = r.trace_id AND t.gold = r.gold
),
-- A step's `accuracy` is the share of right answers before it. Thought Anchors gives no counts, and its default is 100.
given AS (
    SELECT trace_id, step, TRY_CAST(fields['accuracy'] AS DOUBLE) AS share,
        TRY_CAST(coalesce(fields['rollouts'], '100') AS DOUBLE) AS trials
    FROM steps
)
SELECT trace_id, run, reward, prefix,
    prefix < max(prefix) OVER (PARTITION BY trace_id, run, reward) AS has_step,
    CAST(sum(hit) AS DOUBLE) / count(*) AS share, count(*) AS trials, sum(hit * (1 - rollout % 2)) AS even_hits
FROM rewards WHERE hit IS NOT NULL
GROUP BY trace_id, run, reward, prefix
UNION ALL
SELECT trace_id, 'given', 'correct', step, true, share, TRY_CAST(trials AS BIGINT), NULL
FROM given WHERE share BETWEEN 0 AND 1 AND trials BETWEEN 1 AND 1000000
ORDER BY trace_id, run, reward, prefix
