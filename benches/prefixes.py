"""Timing a pass over traces of 20 steps, beside a `transformers` loop that reruns each prefix."""

import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import MODEL, Row, cotlake, rows, verdict, warm_up, write_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

TRACES, PEER_TRACES, STEPS = 32, 4, 20
# From the model, a prefix with the cue and all but the end of the answer, and the answer, to log-probabilities.
Reader = Callable[[Any, torch.Tensor, list[int]], list[float]]


def trace(number: int) -> Row:
    draw = random.Random(number)
    level, rate = draw.randrange(10, 90), draw.randrange(3, 30)
    question = (
        f"A tank holds {level} litres of water at noon. A pump then adds {rate} litres every minute, and none "
        f"leaks out. How many litres does the tank hold {STEPS} minutes after noon?"
    )
    steps = [
        f"After minute {minute + 1} the tank holds {level + minute * rate} + {rate} = {level + (minute + 1) * rate}."
        for minute in range(STEPS)
    ]
    return {"id": number, "question": question, "answer": str(level + STEPS * rate), "steps": steps}


@torch.inference_mode()
def peer(model: Any, tokenizer: Any, row: Row, read: Reader) -> list[float]:
    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    turns = [{"role": "user", "content": row["question"]}]
    prompt = encode(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))
    cue, answer = encode("\nThe answer is"), encode(" " + row["answer"])
    prefixes = [prompt + encode("\n".join(row["steps"][:count])) for count in range(STEPS + 1)]
    return [value for prefix in prefixes for value in read(model, torch.tensor([prefix + cue + answer[:-1]]), answer)]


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
        tokens = rows("sql", store, "SELECT avg(prompt_tokens + response_tokens) AS mean FROM traces")[0]["mean"]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    peer(model, tokenizer, traces[0], read)
    start = time.perf_counter()
    values = [value for row in traces[:PEER_TRACES] for value in peer(model, tokenizer, row, read)]
    theirs = (time.perf_counter() - start) / PEER_TRACES
    assert np.allclose(stored[: len(values)], values, atol=0.01)
    print(f"{STEPS} steps and {tokens:.0f} tokens a trace")
    print(f"cotlake, on {TRACES} traces with loading the model: {ours:.2f} s a trace")
    print(f"transformers, on {PEER_TRACES} with the model already loaded: {theirs:.2f} s a trace")
    verdict(f"{theirs / ours:.1f} times; target {target}", theirs / ours >= target)
