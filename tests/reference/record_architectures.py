"""Writes a tiny random checkpoint of each Llama-type architecture, and what `transformers` computes with it.

The tests give each the tokenizer of tiny-llama. Run it after record.py: python tests/reference/record_architectures.py
"""

import json
import shutil
from typing import Any

import torch
from record import DATA, TINY, TRACES
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

FOLDER = DATA / "architectures"
SIZES = {
    "vocab_size": 336,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
# Each config.json is written as it stands here, in the older or the newer spelling, with all else left to defaults.
MODELS: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "llama3": (
        torch.bfloat16,
        {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    ),
    "llama-biased": (
        torch.bfloat16,
        {
            "model_type": "llama",
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
        },
    ),
    "mistral": (torch.bfloat16, {"model_type": "mistral", "sliding_window": 24}),
    "qwen2": (
        torch.float16,
        {
            "model_type": "qwen2",
            "tie_word_embeddings": False,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 64,
            "rope_scaling": {"type": "yarn", **YARN},
            "use_sliding_window": True,
            "sliding_window": 20,
            "max_window_layers": 1,
        },
    ),
    "smollm3": (
        torch.bfloat16,
        {
            "model_type": "smollm3",
            "num_hidden_layers": 3,
            "no_rope_layer_interval": 2,
            "use_sliding_window": True,
            "sliding_window": 40,
            "pad_token_id": None,
        },
    ),
    "qwen3": (
        torch.float32,
        {
            "model_type": "qwen3",
            "head_dim": 24,
            "rms_norm_eps": 0.01,
            "sliding_window": 8,
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 1000.0, "truncate": False, "beta_fast": 8, **YARN},
        },
    ),
}
PROMPT = "Count:"
RESPONSE = next(row["response"] for row in TRACES if row["id"] == "long")[8:230]
# The tests compare every so many positions, and so many logits.
STRIDE, LOGITS = 13, 12


def tokens() -> tuple[list[int], int]:
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    prompt = tokenizer(PROMPT).input_ids
    return prompt + tokenizer(RESPONSE, add_special_tokens=False).input_ids, len(prompt)


def sampled(values: torch.Tensor) -> list[float]:
    return list(values.double().round(decimals=6).flatten().tolist())


@torch.no_grad()
def record(name: str) -> dict[str, Any]:
    (dtype, own), folder = MODELS[name], FOLDER / name
    settings = {**SIZES, **own}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(settings))))
    for part, weight in model.named_parameters():
        weight.normal_(1.0 if "norm" in part else 0.0, 0.2)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB" if name == "qwen2" else "1GB")
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "generation_config.json").unlink()
    ids, start = tokens()
    output = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(
        torch.tensor([ids]), output_hidden_states=True
    )
    positions = torch.arange(start, len(ids))
    positions = positions[positions % STRIDE == 0]
    states, logits = torch.cat(output.hidden_states)[:, positions], output.logits[0, positions - 1, :LOGITS]
    return {"model": name, "prompt": PROMPT, "response": RESPONSE, "states": sampled(states), "logits": sampled(logits)}


if __name__ == "__main__":
    lines = [json.dumps(record(name), separators=(",", ":")) + "\n" for name in MODELS]
    (DATA / "architectures.jsonl").write_text("".join(lines))
