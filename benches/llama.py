"""Generation of 64 responses at a time, beside llama.cpp with bf16 weights.

Usage: python benches/llama.py PATH_TO_LLAMA_BATCHED_BENCH. Build llama.cpp for this processor and with no BLAS, as
it is by default on Linux: conda-forge's build is several times slower in bf16.

The peer runs prompts and responses of cotlake's mean lengths, all in step. It neither samples nor keeps states.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gguf_file import write_gguf
from harness import MODEL, cotlake, rows, verdict, warm_up, write_rows
from huggingface_hub import snapshot_download

BATCH, QUESTIONS, MAX_NEW_TOKENS, TARGET = 64, 64, 48, 1


def peer(program: str, model: Path, prompt: int, response: int, *flags: str) -> float:
    """The generated tokens a second, with the prompts' time but without loading."""
    cores = len(os.sched_getaffinity(0))
    sizes = ["-npp", prompt, "-ntg", response, "-npl", BATCH, "-c", BATCH * 256, "-t", cores, "-tb", cores]
    command = [program, "--model", model, "--offline", "--output-format", "jsonl", *sizes, *flags]
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return float(BATCH * response / next(json.loads(line) for line in output.splitlines() if line.startswith("{"))["t"])


def main(program: str, scratch: Path) -> None:
    model, store = scratch / "model.gguf", scratch / "store"
    write_gguf(Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "*.safetensors"])), model)
    warm_up(scratch)
    questions = [{"question": f"Explain at length how to add {100 + n} and {7 * n}."} for n in range(QUESTIONS)]
    # The prompts differ from their first token on, so that cotlake gains nothing by sharing.
    bare = [{**row, "prompt": f"{n}. {row['question']}\n\nFirst,"} for n, row in enumerate(questions)]
    flags = ["--keep", "steps", "--batch-size", BATCH, "--max-new-tokens", MAX_NEW_TOKENS, "--temperature", 0]
    os.sync()
    run = cotlake("dump", "--model", MODEL, "--input", write_rows(scratch / "in.jsonl", bare), "--store", store, *flags)
    [mean] = rows("sql", store, "SELECT avg(prompt_tokens) AS prompt, avg(response_tokens) AS response FROM traces")
    ours = QUESTIONS * mean["response"] / run.seconds
    print(f"{QUESTIONS} prompts of {mean['prompt']:.0f} tokens, and responses of {mean['response']:.0f}")
    print(f"cotlake, with loading the model: {ours:.1f} generated tokens/s")
    rates = []
    for fused in ["on", "off"]:
        rates.append(peer(program, model, round(mean["prompt"]), round(mean["response"]), "--flash-attn", fused))
        print(f"llama.cpp, flash attention {fused}: {rates[-1]:.1f}")
    verdict(f"{ours / max(rates):.2f} times; target {TARGET}", ours >= TARGET * max(rates))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
