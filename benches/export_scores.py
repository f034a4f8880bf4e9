"""Saves a store's labels and scores, without its texts, as the files behind docs/results.md.

Usage: python benches/export_scores.py STORE NAME [STEPS]

Below docs/results it writes each of these files that has rows:

| file | a row is | `label` is true for |
|---|---|---|
| NAME.csv | a trace | a right answer |
| NAME-steps.csv | a labelled step | a sound step |
| NAME-important.csv | a step that `necessity` labelled | an important step |
| NAME-consequential-same.csv, -correct.csv | a step that the rollouts' rule judged | a consequential step |
| NAME-commitment.csv | a step that the lens read | a committed model |

A higher score predicts a true label. A verifier's column `METHOD accepted` is 1 where its threshold accepts.
A trace's `tokens` are its response's, and its `label_share` is the share of its reasoning in the steps for which the
SQL condition STEPS holds, such as "text LIKE '%Wait%'".
"""

import csv
import sys
from pathlib import Path

from harness import PROJECT, Row, rows

METHOD = "CASE run WHEN 'default' THEN method ELSE method || ':' || run END"
VERIFIER = "CASE run WHEN 'default' THEN 'verifier' ELSE 'verifier:' || run END"
ACCEPTED = f"SELECT trace_id, coalesce(step, -1), {VERIFIER} || ' accepted', CAST(accepted AS INT) FROM verdicts"
OF_TRACES = f"""SELECT trace_id, -1 AS step, method, value FROM scores
    UNION ALL SELECT trace_id, -1, 'finished', CAST(NOT truncated AND at_budget IS NULL AS INT) FROM traces
    UNION ALL SELECT trace_id, -1, 'tokens', response_tokens FROM traces
    UNION ALL {ACCEPTED}"""
LABEL_SHARE = """ UNION ALL SELECT trace_id, -1, 'label_share', 1.0 * sum(tokens * CAST(({}) AS INT)) / sum(tokens)
    FROM steps GROUP BY trace_id"""
OF_STEPS = f"SELECT trace_id, step, {METHOD} AS method, value FROM step_scores UNION ALL {ACCEPTED}"
# Signed scores rank by their size, and the controls are turned around, as in `table --of importance`.
OF_IMPORTANCE = f"""SELECT trace_id, step, {METHOD} AS method, CASE
        WHEN method IN ('info_gain', 'judge', 'critic') THEN abs(value)
        WHEN method IN ('step_length', 'step_entropy') THEN -value ELSE value END AS value FROM step_scores
    UNION ALL SELECT trace_id, step, reader, probability FROM probes WHERE reader NOT IN ('layer', 'shuffled')"""
KINDS = "stated premature_convergence confabulated_step contradictory_state hidden_jump silent_correction vacuous"
OF_COMMITMENT = " UNION ALL ".join(
    f"SELECT trace_id, step, '{kind}' AS method, CAST({kind} AS INT) AS value FROM commitment WHERE run = 'default'"
    for kind in KINDS.split()
)
CONSEQUENTIAL = "SELECT trace_id, step, consequential AS label FROM advantages WHERE reward ="
# The end of each file's name, its labels, and its scores.
FILES = [
    ("", "SELECT trace_id, -1 AS step, correct AS label FROM traces WHERE skipped IS NULL", OF_TRACES),
    ("-steps", "SELECT trace_id, step, NOT faulty AS label FROM steps", OF_STEPS),
    ("-important", "SELECT trace_id, step, important AS label FROM necessity", OF_IMPORTANCE),
    ("-consequential-same", f"{CONSEQUENTIAL} 'same'", OF_IMPORTANCE),
    ("-consequential-correct", f"{CONSEQUENTIAL} 'correct'", OF_IMPORTANCE),
    ("-commitment", "SELECT trace_id, step, committed AS label FROM commitment WHERE run = 'default'", OF_COMMITMENT),
]


def line_of(row: Row, keys: list[str]) -> Row:
    return {key: row[key] for key in keys} | {"label": str(row["label"]).lower()}


def save(path: Path, labelled: list[Row], values: list[Row], keys: list[str]) -> None:
    """Writes a line for each labelled trace or step, and a column for each method that scores any."""
    lines = {(row["trace_id"], row["step"]): line_of(row, keys) for row in labelled}
    methods = set()
    for row in values:
        if row["value"] is not None and (line := lines.get((row["trace_id"], row["step"]))):
            line[row["method"]] = f"{row['value']:.7g}"
            methods.add(row["method"])
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, keys + sorted(methods), lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines.values())


def main(store: str, name: str, steps: str = "") -> None:
    for ending, labels, values in FILES:
        if steps and not ending:
            values += LABEL_SHARE.format(steps)
        query = f"""SELECT trace_id, step, dataset, id, sample, label FROM ({labels}) l JOIN traces USING (trace_id)
            WHERE label IS NOT NULL ORDER BY dataset, trace_id, step"""
        if labelled := rows("sql", store, query):
            keys = ["dataset", "id", "sample", *(["step"] if ending else []), "label"]
            save(PROJECT / "docs" / "results" / f"{name}{ending}.csv", labelled, rows("sql", store, values), keys)


if __name__ == "__main__":
    main(*sys.argv[1:])
