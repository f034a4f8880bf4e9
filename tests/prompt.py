"""What needs a real terminal: the prompt's completion and history, and colour.

Usage: python tests/prompt.py PATH_TO_COTLAKE
"""

import os
import tempfile
from pathlib import Path

import pexpect
from lab import BINARY, DATA, dump

UP = "\x1b[A"


def spawn(*arguments, **variables):
    own = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    return pexpect.spawn(BINARY, list(arguments), env=own | {"TERM": "xterm"} | variables, encoding="utf-8")


def converse(store, cache, turns):
    prompt = spawn("sql", str(store), COTLAKE_CACHE=str(cache))
    for keys, reply in turns:
        prompt.expect_exact("cotlake> ")
        prompt.send(keys + "\r")
        prompt.expect_exact(reply)
    prompt.expect_exact("cotlake> ")
    prompt.sendeof()
    prompt.expect(pexpect.EOF)
    assert prompt.wait() == 0


with tempfile.TemporaryDirectory() as folder:
    store, cache = Path(folder) / "store", Path(folder) / "cache"
    dump(DATA / "traces.jsonl", store)
    completed = ("sele\t count(t.prompt_t\t) * 1111 FROM trac\t t;", "8888")
    converse(store, cache, [(".tab\t", "One row per trace."), ("SELECT nothing;", "error: "), completed])
    converse(store, cache, [(UP, "8888")])

assert "\x1b[" in spawn("--help").read()
assert "\x1b[" not in spawn("--help", NO_COLOR="1").read()
print("The prompt completes and remembers, and NO_COLOR holds")
