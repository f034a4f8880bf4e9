"""Generation with hidden states, beside `transformers.generate` one at a time and in a batch.

Usage: python benches/generate.py [QUESTIONS]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from harness import MODEL, cotlake, rows, verdict, warm_up
from transformers import AutoModelForCausalLM, AutoTokenizer

TARGET = 15
MAX_NEW_TOKENS = 256


@torch.inference_mode()
def peer(model: Any, tokenizer: Any, prompts: list[str], batch_size: int) -> float:
    """Returns the generated tokens a second."""
    start, tokens = time.perf_counter(), 0
    for at in range(0, len(prompts), batch_size):
        inputs = tokenizer(prompts[at : at + batch_size], return_tensors="pt", padding=True, padding_side="left")
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=MAX_NEW_TOKENS,
            output_hidden_states=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens += int((output.sequences[:, inputs["input_ids"].shape[1] :] != tokenizer.eos_token_id).sum())
    return tokens / (time.perf_counter() - start)


def main(questions: str = "192") -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        warm_up(Path(folder))
        flags = ["--keep", "steps", "--limit", questions, "--max-new-tokens", MAX_NEW_TOKENS]
        run = cotlake("dump", "--model", MODEL, "--input", "builtin:word-problems", "--store", store, *flags)
        traces = rows("sql", store, "SELECT prompt, response_tokens FROM traces ORDER BY trace_id")
    lengths, prompts = sorted(row["response_tokens"] for row in traces), [row["prompt"] for row in traces]
    ours = sum(lengths) / run.seconds
    print(f"{len(lengths)} responses of {lengths[0]} to {lengths[-1]} tokens, median {lengths[len(lengths) // 2]}")
    print(f"cotlake, with loading the model: {ours:.0f} generated tokens/s")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    rates = {}
    for size, count in [(1, 5), (32, 32)]:
        rates[size] = peer(model, tokenizer, prompts[:count], size)
        print(f"transformers, batch {size}, on {count} of them: {rates[size]:.1f}; {ours / rates[size]:.1f} times")
    verdict(f"target {TARGET} times, and ahead of the batch", ours >= TARGET * rates[1] and ours > rates[32])


if __name__ == "__main__":
    main(*sys.argv[1:])
