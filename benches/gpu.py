"""`--device cuda` beside `transformers` in bf16 on the same GPU: states, scores, reading and generation.

Usage: python benches/gpu.py [DEVICE [SIZE ...]]. It needs no network: it makes random checkpoints of the sizes of
R1-Distill-Qwen-1.5B and -7B, which take 31 GB in the folder for temporary files. `cpu tiny` tries the script itself.
"""

import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import dump
import generate
import numpy as np
import torch
from harness import PROJECT, TINY, Row, cotlake, rows, verdicts, write_rows
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

sys.path.append(str(PROJECT / "tests" / "reference"))
from record import values_of

KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
# The values of those keys, the vocabulary, and the number of traces to read.
SIZES = {
    "1.5B": ((28, 1536, 8960, 12, 2), 151_936, 128),
    "7B": ((28, 3584, 18_944, 28, 4), 152_064, 64),
    "tiny": ((3, 128, 256, 2, 1), 1000, 4),
}
CHECKED_TRACES, TOLERANCE = 3, 0.03
SCORES = ("momentum", "curvature", "coe_c", "entropy", "logprob", "logit_energy")
Result = tuple[str, bool]


def make_model(size: str, device: str, folder: Path) -> tuple[Any, Any]:
    sizes, vocabulary, _ = SIZES[size]
    settings = dict(zip(KEYS, sizes, strict=True))
    config = Qwen2Config(**settings, vocab_size=vocabulary, max_position_embeddings=16_384, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.save_pretrained(folder)
    for file in TINY.glob("tokenizer*"):
        shutil.copy(file, folder)
    # A random model writes any token, so each needs a text.
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words |= {f"Ġword{token}": token for token in range(len(words), vocabulary)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return model, PreTrainedTokenizerFast.from_pretrained(folder, pad_token=next(iter(words)))


def trace(number: int) -> Row:
    """A trace of 400 to 2,000 tokens, in steps of about 50."""
    draw = random.Random(number)
    steps = [" + ".join(str(draw.randrange(10**6)) for _ in range(6)) for _ in range(draw.randrange(8, 40))]
    return {"id": number, "question": f"Add the numbers of list {number}.", "response": "\n".join(steps)}


@torch.inference_mode()
def agreement(model: Any, tokenizer: Any, store: Path) -> list[Result]:
    cotlake("features", store, "--method", "ablations")
    state_error, score_error = 0.0, 0.0
    for row in rows("sql", store, f"SELECT * FROM traces ORDER BY trace_id LIMIT {CHECKED_TRACES}"):
        own = f"trace_id = {row['trace_id']}"
        ids = [token["token_id"] for token in rows("sql", store, f"SELECT * FROM tokens WHERE {own} ORDER BY position")]
        layers = model.model(torch.tensor([ids], device=model.device), output_hidden_states=True).hidden_states
        theirs = torch.cat(layers)[:, row["prompt_tokens"] :].float().mean(1).cpu().numpy()
        query = f"SELECT mean FROM pooled WHERE {own} AND segment = 'reasoning' AND step IS NULL ORDER BY layer"
        ours = np.array([layer["mean"] for layer in rows("sql", store, query)])
        state_error = np.max([state_error, *np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)])
        expected = values_of(model, tokenizer, row)["scores"]
        found = {score["method"]: score["value"] for score in rows("sql", store, f"SELECT * FROM scores WHERE {own}")}
        score_error = np.max([score_error, *(abs(found[name] / expected[name] - 1) for name in SCORES)])
    errors = {"each layer's mean state": state_error, f"{len(SCORES)} scores": score_error}
    return [(f"{what} within {error:.1e}; target {TOLERANCE}", error <= TOLERANCE) for what, error in errors.items()]


def beside(work: str, ours: float, theirs: float, target: float) -> Result:
    rates = f"{ours:.0f} tokens/s beside {theirs:.0f}"
    return f"{work} at {rates}, {ours / theirs:.2f} times; target {target}", ours >= target * theirs


def measure(size: str, device: str, scratch: Path) -> list[Result]:
    os.environ["COTLAKE_CACHE"] = str(scratch / "cache")
    model, tokenizer = make_model(size, device, scratch / "model")
    source = write_rows(scratch / "traces.jsonl", [trace(number) for number in range(SIZES[size][2])])

    def run(store: str, source: object, *flags: object) -> float:
        """The seconds of a whole dump."""
        torch.cuda.empty_cache()
        where = ["--model", scratch / "model", "--device", device, "--store", scratch / store]
        return cotlake("dump", *where, "--input", source, *flags).seconds

    # This also converts the model, which happens once and is not timed.
    run("checked", source, "--keep", "tokens", "--limit", CHECKED_TRACES)
    results = agreement(model, tokenizer, scratch / "checked")

    seconds = run("read", source, "--keep", "steps")
    traces = dump.stored_traces(scratch / "read")
    theirs = max(dump.peer_rates(model, tokenizer, traces, scratch).values())
    results.append(beside("reading", sum(row["tokens"] for row in traces) / seconds, theirs, dump.TARGET))

    limits = ["--limit", generate.RESPONSES, "--max-new-tokens", generate.MAX_NEW_TOKENS]
    seconds = run("written", "builtin:word-problems", "--keep", "traces", "--temperature", 0, *limits)
    traces = rows("sql", scratch / "written", "SELECT prompt, response_tokens FROM traces ORDER BY trace_id")
    theirs = generate.peer(model, tokenizer, [row["prompt"] for row in traces], generate.RESPONSES)
    ours = sum(row["response_tokens"] for row in traces) / seconds
    return [*results, beside("generation", ours, theirs, generate.TARGET)]


def main(device: str = "cuda", *sizes: str) -> None:
    results = []
    for size in sizes or ("1.5B", "7B"):
        with tempfile.TemporaryDirectory() as folder:
            own = [(f"{size}: {what}", met) for what, met in measure(size, device, Path(folder))]
        # Each size is shown as soon as it is done, in case a later one fails.
        print(*(what for what, _ in own), sep="\n", flush=True)
        results += own
    verdicts(*results)


if __name__ == "__main__":
    main(*sys.argv[1:])
