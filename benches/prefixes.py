"""Timing a pass over traces of 20 steps, beside a `transformers` loop that reuses its KV cache."""

import random
import tempfile
import time
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import MODEL, Row, cotlake, rows, verdict, warm_up, write_rows
from peer import load
from transformers import DynamicCache

TRACES, STEPS = 4, 20
# Takes the model, its cache, the new tokens and the answer. The new tokens are a step, the cue and all but the last
# token of the answer. Returns log-probabilities.
Reader = Callable[[Any, Any, torch.Tensor, list[int]], list[float]]


def trace(number: int) -> Row:
    draw = random.Random(number)
    level, rate = draw.randrange(10, 90), draw.randrange(3, 30)
    question = (
        f"A tank holds {level} litres of water at noon. A pump then adds {rate} litres every minute, and none "
        f"leaks out. How many litres does the tank hold {STEPS} minutes after noon?"
    )
    # A step ends in a digit: some tokenizers join a full stop with the line break after it.
    steps = [
        f"After minute {minute + 1} the tank holds {level + minute * rate} + {rate} = {level + (minute + 1) * rate}"
        for minute in range(STEPS)
    ]
    return {"id": number, "question": question, "answer": str(level + STEPS * rate), "steps": steps}


@torch.inference_mode()
def peer(model: Any, tokenizer: Any, traces: list[Row], prompts: list[str], read: Reader) -> list[float]:
    """One call for each step. What a trace shares with the one before it stays in the cache too."""

    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    cache, values = DynamicCache(), []
    cached: list[int] = []
    for row, prompt in zip(traces, prompts, strict=True):
        cue, answer = encode("\nThe answer is"), encode(" " + row["answer"])
        for count in range(STEPS + 1):
            prefix = encode(prompt) + encode("\n".join(row["steps"][:count]))
            kept = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(prefix, cached, strict=False)))
            if cached:
                cache.crop(kept - cache.get_seq_length())
            values += read(model, cache, torch.tensor([prefix[kept:] + cue + answer[:-1]]), answer)
            cached = prefix
    return values


def compare(kind: str, query: str, read: Reader, target: float) -> None:
    """`query` gives the pass's log-probabilities as `value`, in the order in which the peer does."""
    traces = [trace(number) for number in range(TRACES)]
    with tempfile.TemporaryDirectory() as folder:
        scratch, store = Path(folder), Path(folder) / "store"
        warm_up(scratch)
        source = write_rows(scratch / "traces.jsonl", traces)
        cotlake("dump", "--model", MODEL, "--input", source, "--store", store, "--keep", "traces")
        ours = cotlake("measure", store, kind).seconds / TRACES
        stored = [row["value"] for row in rows("sql", store, query)]
        read_rows = rows("sql", store, "SELECT * FROM traces ORDER BY CAST(id AS INT)")
    tokens = np.mean([row["prompt_tokens"] + row["response_tokens"] for row in read_rows])
    model, tokenizer = load()
    start = time.perf_counter()
    values = peer(model, tokenizer, traces, [row["prompt"] for row in read_rows], read)
    theirs = (time.perf_counter() - start) / TRACES
    # Both round to bf16, each in its own places.
    assert np.allclose(stored, values, atol=0.5, rtol=0.05)
    print(f"{STEPS} steps and {tokens:.0f} tokens a trace")
    print(f"cotlake, on {TRACES} traces with loading the model: {ours:.2f} s a trace")
    print(f"transformers, with the model already loaded: {theirs:.2f} s a trace")
    verdict(f"{theirs / ours:.2f} times; target {target}", theirs / ours >= target)
