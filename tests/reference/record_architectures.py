"""Writes a tiny random checkpoint of each architecture but GPT-2, and what `transformers` computes with it.

The tests give each the tokenizer of tiny-llama. Run it after record.py: python tests/reference/record_architectures.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from record import DATA, TINY, TRACES
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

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
GEMMA = {"head_dim": 24, "query_pre_attn_scalar": 12, "sliding_window": 20, "final_logit_softcapping": 2.0}
GPT_OSS = {"model_type": "gpt_oss", "head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2}
NARROW_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16}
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
    "qwen3-moe": (
        torch.bfloat16,
        {
            "model_type": "qwen3_moe",
            "num_hidden_layers": 4,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
            "num_experts": 5,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 24,
            "use_sliding_window": True,
            "sliding_window": 30,
        },
    ),
    "gemma2": (torch.bfloat16, {"model_type": "gemma2", **GEMMA, "attn_logit_softcapping": 5.0}),
    "gemma3-text": (
        torch.bfloat16,
        {
            "model_type": "gemma3_text",
            **GEMMA,
            "attn_logit_softcapping": 5.0,
            "num_hidden_layers": 3,
            "sliding_window_pattern": 3,
            "rope_local_base_freq": 50.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "gemma3": (
        torch.bfloat16,
        {
            "model_type": "gemma3",
            "vision_config": VISION,
            "mm_tokens_per_image": 1,
            "text_config": {
                **SIZES,
                **GEMMA,
                "layer_types": ["full_attention", "sliding_attention"],
                "rope_parameters": {
                    "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 700.0},
                    "sliding_attention": {"rope_type": "default", "rope_theta": 90.0},
                },
            },
        },
    ),
    "phi3": (
        torch.bfloat16,
        {
            "model_type": "phi3",
            "pad_token_id": None,
            "sliding_window": 100,
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 64,
            "rope_scaling": {
                "type": "longrope",
                "short_factor": [1.0, 1.1, 1.2, 1.3, 1.5, 2.0],
                "long_factor": [1.5, 2.0, 3.0, 4.0, 6.0, 9.0],
            },
        },
    ),
    "olmo2": (torch.bfloat16, {"model_type": "olmo2", "rope_theta": 500.0, "attention_bias": True}),
    "olmo3": (
        torch.bfloat16,
        {
            "model_type": "olmo3",
            **NARROW_HEADS,
            "num_hidden_layers": 4,
            "sliding_window": 20,
            "rope_scaling": {"rope_type": "yarn", **YARN},
        },
    ),
    "granite": (
        torch.bfloat16,
        {
            "model_type": "granite",
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.11,
            "residual_multiplier": 0.22,
            "logits_scaling": 1.5,
        },
    ),
    "gpt-neox": (torch.float16, {"model_type": "gpt_neox", "tie_word_embeddings": False, "rotary_emb_base": 200}),
    "gpt-neox-serial": (
        torch.bfloat16,
        {"model_type": "gpt_neox", "use_parallel_residual": False, "num_attention_heads": 4, "rotary_pct": 0.5},
    ),
    "gpt-oss": (torch.bfloat16, {**GPT_OSS, "sliding_window": 20, "swiglu_limit": 1.5}),
    "gpt-oss-mxfp4": (torch.bfloat16, {**GPT_OSS, "intermediate_size": 32}),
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


def pack_experts(model: Any, folder: Path) -> None:
    """Gives the checkpoint random experts in MXFP4, and the model the values that `transformers` decodes."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:3], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        model.get_parameter(name).copy_(convert_moe_packed_tensors(blocks, scales))
    save_file(tensors, folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")


def continued(model: Any, ids: list[int]) -> list[float]:
    """The log-probabilities of greedy tokens, each from a call on all tokens before it."""
    logprobs: list[torch.Tensor] = []
    while len(ids) < 2 * model.config.original_max_position_embeddings:
        best = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1).max(-1)
        ids, logprobs = [*ids, int(best.indices)], [*logprobs, best.values]
    return sampled(torch.stack(logprobs))


@torch.no_grad()
def record(name: str) -> dict[str, Any]:
    (dtype, own), folder = MODELS[name], FOLDER / name
    settings = own if "text_config" in own else {**SIZES, **own}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(json.dumps(settings))))
    for part, weight in model.named_parameters():
        weight.normal_(1.0 if "norm" in part and "gemma" not in name else 0.0, 0.2)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(dtype).save_pretrained(folder, max_shard_size="40KB" if name == "qwen2" else "1GB")
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "generation_config.json").unlink()
    ids, start = tokens()
    # Only eager attention applies Gemma 2's soft cap.
    attention = "eager" if name == "gemma2" else None
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation=attention)
    if name.endswith("mxfp4"):
        pack_experts(model, folder)
    output = model(torch.tensor([ids]), output_hidden_states=True)
    positions = torch.arange(start, len(ids))
    positions = positions[positions % STRIDE == 0]
    states, logits = torch.cat(output.hidden_states)[:, positions], output.logits[0, positions - 1, :LOGITS]
    row = {"model": name, "prompt": PROMPT, "response": RESPONSE, "states": sampled(states), "logits": sampled(logits)}
    return row | ({"continued": continued(model, ids[:start])} if name == "phi3" else {})


if __name__ == "__main__":
    lines = [json.dumps(record(name), separators=(",", ":")) + "\n" for name in MODELS]
    (DATA / "architectures.jsonl").write_text("".join(lines))
