"""`measure judge` against llama.cpp's server on loopback, with the tiny model.

Usage: python tests/llama_server.py PATH_TO_COTLAKE PATH_TO_LLAMA_SERVER
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lab import BINARY, DATA, PROJECT, dump, free_ports, rows

sys.path.append(str(PROJECT / "benches"))
from gguf_file import write_gguf

KEY = "a-key-for-this-test"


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


with tempfile.TemporaryDirectory() as folder:
    model, source, store = (Path(folder) / name for name in ("tiny.gguf", "in.jsonl", "store"))
    write_gguf(DATA / "tiny-llama", model)
    source.write_text(json.dumps({"question": "One?", "steps": ["Count.", "Go on.", "zq " * 120 + "It is 1."]}))
    dump(source, store)
    [port] = free_ports(1)
    flags = ["--host", "127.0.0.1", "--port", port, "--api-key", KEY, "--ctx-size", 512, "--parallel", 1, "--offline"]
    with subprocess.Popen([sys.argv[2], "--model", model, *map(str, flags)], stderr=subprocess.DEVNULL) as server:
        try:
            check(store, port)
        finally:
            server.terminate()
print("llama.cpp's server judges for cotlake")
