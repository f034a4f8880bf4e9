"""A table of 100,000 traces with 1,000 resamples, beside scikit-learn on all cores.

Usage: python benches/table.py
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import cotlake, tiny_store, verdict
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

TRACES, RESAMPLES, TARGET = 100_000, 1000, 20


def interval(right: np.ndarray, score: np.ndarray) -> list[float]:
    """Only the AUROC's, though cotlake gives every metric one. The scores are sorted once, as in cotlake."""
    order, random = np.argsort(score), np.random.default_rng(0)
    right, score = right[order], score[order]
    drawn = [roc_auc_score(right, score, sample_weight=random.poisson(size=len(right))) for _ in range(RESAMPLES)]
    return [roc_auc_score(right, score), *np.quantile(drawn, [0.025, 0.975])]


def main(scratch: Path) -> None:
    store = tiny_store(scratch, TRACES)
    cotlake("features", store)
    ours = cotlake("table", store, "--resamples", RESAMPLES, "--format", "json")
    own = {row["method"]: row for row in map(json.loads, ours.output.splitlines())}
    start = time.perf_counter()
    labels = pq.read_table(store / "traces", columns=["trace_id", "correct"])
    scores = pq.read_table(store / "scores").join(labels, "trace_id")
    each = (scores.filter(scores["method"].to_numpy() == method) for method in own)
    tasks = (delayed(interval)(rows["correct"].to_numpy(), rows["value"].to_numpy()) for rows in each)
    expected = np.array(Parallel(n_jobs=-1)(tasks))
    seconds = time.perf_counter() - start
    found = np.array([[row["auroc"], row["auroc_low"], row["auroc_high"]] for row in own.values()])
    assert (abs(found - expected) < [1e-9, 1e-3, 1e-3]).all(), (found, expected)
    print(f"{len(own)} methods; cotlake, the whole command: {ours.seconds:.2f} s; scikit-learn: {seconds:.1f} s")
    verdict(f"{seconds / ours.seconds:.1f} times; target {TARGET}", seconds / ours.seconds >= TARGET)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
