"""`measure judge` against llama.cpp's server on loopback, with the tiny model.

Usage: python tests/llama_server.py PATH_TO_COTLAKE PATH_TO_LLAMA_SERVER
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from lab import BINARY, DATA, dump, rows

TINY = DATA / "tiny-llama"
KEY = "a-key-for-this-test"
TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


def write_gguf(path):
    """The tiny model, as far as a server needs it to reply; its replies are noise in any case."""
    config, tokenizer = (json.loads((TINY / name).read_text()) for name in ("config.json", "tokenizer.json"))
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokens = {number: token for token, number in ids.items()}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([tokens.get(number, f"[{number}]") for number in range(config["vocab_size"])])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(0)
    writer.add_chat_template(TEMPLATE)
    raw = (TINY / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            halves = np.frombuffer(raw[start:][slice(*tensor["data_offsets"])], "<u2")
            values = (halves.astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def cotlake(*arguments, key=KEY):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENAI_API_KEY": key})


def check(store, port):
    judge = ["measure", store, "judge", "--server", f"http://127.0.0.1:{port}/v1", "--model", "tiny", "--retries", 8]

    def scores(run, *flags):
        done = cotlake(*judge, "--run", run, *flags)
        assert done.returncode == 0, done.stderr
        return rows(store, f"SELECT score, reply FROM judgements WHERE run = '{run}' ORDER BY trace_id, step")

    # The server may still be starting, which the retries wait for.
    forced = scores("forced", "--request", 'grammar=root ::= "Score: [" "-"? "0." [1-9] "]"')
    assert [row["score"] for row in forced[:2]] == [float(row["reply"][8:].split("]")[0]) for row in forced[:2]], forced
    assert len(forced) == 3 and forced[2]["score"] is None and "context" in forced[2]["reply"], forced
    assert [row["score"] for row in scores("noise", "--request", "grammar=root ::= [a-z]{5}")] == [None] * 3
    refused = cotlake(*judge, key="another-key")
    assert refused.returncode == 1 and "401" in refused.stderr, refused.stderr


with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
    model, source, store = (Path(folder) / name for name in ("tiny.gguf", "in.jsonl", "store"))
    write_gguf(model)
    source.write_text(json.dumps({"question": "One?", "steps": ["Count.", "Go on.", "zq " * 120 + "It is 1."]}))
    dump(source, store)
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]
    probe.close()
    flags = ["--host", "127.0.0.1", "--port", port, "--api-key", KEY, "--ctx-size", 512, "--parallel", 1, "--offline"]
    with subprocess.Popen([sys.argv[2], "--model", model, *map(str, flags)], stderr=subprocess.DEVNULL) as server:
        try:
            check(store, port)
        finally:
            server.terminate()
print("llama.cpp's server judges for cotlake")
