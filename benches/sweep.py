"""A sweep of 1,001 values of gamma over 10,000 traces, beside a scikit-learn loop.

Usage: python benches/sweep.py
"""

import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import PROJECT, cotlake, verdict, write_rows
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

TARGET = 10
TRACES = 10_000


def peer(store: Path) -> list[list[float]]:
    labels = pq.read_table(store / "traces", columns=["trace_id", "correct"])
    table = pq.read_table(store / "kinetics").join(labels, "trace_id")
    right, momentum, curvature, entropy = (
        table[name].to_numpy() for name in ("correct", "momentum", "curvature", "entropy")
    )
    curve = []
    for gamma in np.linspace(0, 100, 1001):
        score = momentum + curvature - gamma * entropy
        false_rate, true_rate, _ = roc_curve(right, score, drop_intermediate=False)
        fpr95 = false_rate[np.argmax(true_rate >= 0.95)]
        curve.append([roc_auc_score(right, score), average_precision_score(right, score), fpr95])
    return curve


def main() -> None:
    draw = random.Random(0)
    traces = [
        {"question": f"Number {n}?", "response": f"It is {draw.random()}", "correct": draw.random() < 0.4}
        for n in range(TRACES)
    ]
    with tempfile.TemporaryDirectory() as folder:
        store, source = Path(folder) / "store", write_rows(Path(folder) / "traces.jsonl", traces)
        model = PROJECT / "tests" / "data" / "tiny-llama"
        cotlake("dump", "--model", model, "--input", source, "--store", store, "--keep", "traces")
        cotlake("features", store)
        ours = cotlake("sweep", store, "--gamma", "0:100:0.1", "--format", "json")
        start = time.perf_counter()
        expected = peer(store)
        seconds = time.perf_counter() - start
    points = map(json.loads, ours.output.splitlines())
    assert np.allclose([[row["auroc"], row["aupr"], row["fpr95"]] for row in points], expected, rtol=0, atol=1e-9)
    print(f"cotlake, the whole command with its held-out choice of gamma: {ours.seconds:.2f} s")
    print(f"scikit-learn, the curve alone: {seconds:.2f} s")
    verdict(f"{seconds / ours.seconds:.1f} times; target {TARGET}", seconds / ours.seconds >= TARGET)


if __name__ == "__main__":
    main()
