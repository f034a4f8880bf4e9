"""Generating 64 responses of uneven length with hidden states, beside `transformers.generate`.

Usage: python benches/generate.py. A model that can think is asked not to, so that its responses end by themselves.
"""

import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import torch
from harness import MODEL, cotlake, rows, verdict, warm_up
from peer import load

RESPONSES, MAX_NEW_TOKENS, TARGET = 64, 256, 3


@torch.inference_mode()
def best_batch_size(model: Any, lengths: list[int]) -> int:
    """The size at which responses of these lengths take least time. A batch runs until its longest has ended."""

    def seconds(size: int) -> float:
        step = min(timeit.repeat(lambda: model(torch.arange(size)[:, None]), number=1, repeat=2))
        return step * sum(max(lengths[at : at + size]) for at in range(0, len(lengths), size))

    return min((1, 8, 16, 32, 64), key=seconds)


@torch.inference_mode()
def peer(model: Any, tokenizer: Any, prompts: list[str], batch_size: int) -> float:
    """Returns the generated tokens a second. It keeps the states, but neither pools nor saves them."""
    start, tokens = time.perf_counter(), 0
    for at in range(0, len(prompts), batch_size):
        batch = prompts[at : at + batch_size]
        inputs = tokenizer(batch, return_tensors="pt", padding=True, padding_side="left", add_special_tokens=False)
        output = model.generate(
            input_ids=inputs["input_ids"].to(model.device),
            attention_mask=inputs["attention_mask"].to(model.device),
            pad_token_id=tokenizer.eos_token_id,
            do_sample=False,
            max_new_tokens=MAX_NEW_TOKENS,
            output_hidden_states=True,
            return_dict_in_generate=True,
        )
        tokens += int((output.sequences[:, inputs["input_ids"].shape[1] :] != tokenizer.eos_token_id).sum())
    return tokens / (time.perf_counter() - start)


def main(scratch: Path) -> None:
    store = scratch / "store"
    warm_up(scratch)
    flags = ["--keep", "steps", "--limit", RESPONSES, "--max-new-tokens", MAX_NEW_TOKENS, "--temperature", 0]
    flags += ["--template-arg", "enable_thinking=false"]
    run = cotlake("dump", "--model", MODEL, "--input", "builtin:word-problems", "--store", store, *flags)
    traces = rows("sql", store, "SELECT prompt, prompt_tokens, response_tokens FROM traces ORDER BY trace_id")
    lengths, prompts = [row["response_tokens"] for row in traces], [row["prompt"] for row in traces]
    ours = sum(lengths) / run.seconds
    print(f"{len(lengths)} responses of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all")
    print(f"their prompts have {sum(row['prompt_tokens'] for row in traces)} tokens")
    print(f"cotlake, with loading the model: {ours:.1f} generated tokens/s", flush=True)
    model, tokenizer = load()
    size = best_batch_size(model, lengths)
    theirs = peer(model, tokenizer, prompts, size)
    print(f"transformers, batch {size}, model already loaded: {theirs:.1f}")
    verdict(f"{ours / theirs:.2f} times; target {TARGET}", ours >= TARGET * theirs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
