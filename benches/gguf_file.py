"""A checkpoint of Llama's type as a bf16 file for llama.cpp."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


def tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor's name, and the bits of its bf16 values."""
    for file in sorted(folder.glob("*.safetensors")):
        raw = np.memmap(file, mode="r")
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        for name, tensor in json.loads(raw[8:start].tobytes()).items():
            if name != "__metadata__":
                yield name, raw[start:][slice(*tensor["data_offsets"])].view("<u2").reshape(tensor["shape"])


def write_gguf(folder: Path, path: Path) -> None:
    """From files of bf16. The rotary pairs are not reordered, so it runs as fast but writes noise."""
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = {number: token for token, number in ids.items()}
    head_width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([tokens.get(number, f"[{number}]") for number in range(config["vocab_size"])])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_eos_token_id(0)
    writer.add_chat_template(TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, halves in tensors(folder):
        known = names.get_name(name, try_suffixes=[".weight"])
        assert known is not None, f"GGUF has no name for {name}"
        if halves.ndim == 1:
            writer.add_tensor(known, (halves.astype("<u4") << 16).view("<f4"))
        else:
            writer.add_tensor(known, halves, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
