"""Peak memory on a trace of 16,000 tokens, with a random checkpoint of R1-Distill-Qwen-1.5B's size. For Linux.

Usage: python benches/large.py. It needs 12 GB in the folder for temporary files.
"""

import json
import math
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from harness import PROJECT, cotlake, rows, verdict, write_rows

BLOCKS, WIDTH, HEADS, KV_HEADS, INNER, VOCABULARY = 28, 1536, 12, 2, 8960, 151_936
TOKENS, ALLOWANCE = 16_000, 1e9


def shapes() -> dict[str, list[int]]:
    keys = KV_HEADS * WIDTH // HEADS
    block = {"input_layernorm.weight": [WIDTH], "post_attention_layernorm.weight": [WIDTH]}
    for name, outputs in [("q", WIDTH), ("k", keys), ("v", keys)]:
        block |= {f"self_attn.{name}_proj.weight": [outputs, WIDTH], f"self_attn.{name}_proj.bias": [outputs]}
    block |= {"self_attn.o_proj.weight": [WIDTH, WIDTH], "mlp.down_proj.weight": [WIDTH, INNER]}
    block |= {f"mlp.{name}_proj.weight": [INNER, WIDTH] for name in ("gate", "up")}
    tables = {name: [VOCABULARY, WIDTH] for name in ("model.embed_tokens.weight", "lm_head.weight")}
    blocks = {f"model.layers.{at}.{name}": shape for at in range(BLOCKS) for name, shape in block.items()}
    return {"model.norm.weight": [WIDTH], **tables, **blocks}


def write_checkpoint(folder: Path) -> int:
    """Writes it in bf16, a tensor at a time, and gives its number of weights."""
    shutil.copytree(PROJECT / "tests" / "data" / "tiny-llama", folder)
    sizes = {"num_hidden_layers": BLOCKS, "hidden_size": WIDTH, "intermediate_size": INNER, "vocab_size": VOCABULARY}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "max_position_embeddings": 131_072}
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen2", "dtype": "bfloat16", **sizes, **heads}))
    header, end, random = {}, 0, np.random.default_rng(0)
    for name, shape in shapes().items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    pool = (random.normal(0, 0.02, 1 << 22).astype("<f4").view("<u4") >> 16).astype("<u2")
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        for name, shape in shapes().items():
            values = np.full(1, 0x3F80, "<u2") if "norm" in name else np.roll(pool, random.integers(len(pool)))
            np.resize(values, shape).tofile(file)
    return end // 2


def main(scratch: Path) -> None:
    os.environ["COTLAKE_CACHE"] = str(scratch / "cache")
    weights, store = 2 * write_checkpoint(scratch / "model"), scratch / "store"
    response = "".join(f"{n} + 1 = {n + 1}\n" for n in range(1000, 2356))
    source = write_rows(scratch / "long.jsonl", [{"question": "Count on.", "response": response}])
    run = cotlake("dump", "--model", scratch / "model", "--input", source, "--store", store)
    tokens = rows("sql", store, "SELECT count(*) AS n FROM tokens")[0]["n"]
    assert tokens >= TOKENS
    print(f"{tokens} tokens in {run.seconds:.0f} s, with the conversion")
    print(f"peak {run.peak_bytes / 1e9:.2f} GB, beside {weights / 1e9:.2f} GB of bf16 weights")
    verdict(f"target {(weights + ALLOWANCE) / 1e9:.2f} GB", run.peak_bytes < weights + ALLOWANCE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
