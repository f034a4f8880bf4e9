"""`cotlake.capture` beside the bare forward passes of the same model on the same tokens. It needs the wheel.

Usage: python benches/capture.py FILE QUESTIONS
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cotlake
import numpy as np
import torch
from harness import verdict
from peer import load

TARGET, ROUNDS = 1.1, 3


@torch.inference_mode()
def bare(model: Any, traces: list[torch.Tensor]) -> float:
    """One call for each trace, which asks for no hidden states and keeps nothing."""
    start = time.perf_counter()
    for ids in traces:
        model(ids[None], use_cache=False)
    return time.perf_counter() - start


def main(source: str, questions: str, scratch: Path) -> None:
    model, tokenizer = load()

    def captured(store: str) -> float:
        start = time.perf_counter()
        cotlake.capture(model, tokenizer, source, scratch / store, limit=int(questions))
        return time.perf_counter() - start

    captured("first")
    query = "SELECT array_agg(CAST(token_id AS BIGINT) ORDER BY position) AS ids FROM tokens GROUP BY trace_id"
    traces = [torch.tensor(ids) for ids in cotlake.open(scratch / "first").sql(query)["ids"]]
    print(f"{len(traces)} traces, {sum(map(len, traces))} tokens")
    # The machine's speed drifts, so the two take turns and the median round counts.
    ratios = []
    for turn in range(ROUNDS):
        ours, theirs = captured(str(turn)), bare(model, traces)
        print(f"capture: {ours:.1f} s; the forward passes alone: {theirs:.1f} s")
        ratios.append(ours / theirs)
    verdict(f"{np.median(ratios):.2f} times as long; target {TARGET}", bool(np.median(ratios) <= TARGET))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))
