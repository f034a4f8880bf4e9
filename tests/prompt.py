"""What needs a real terminal: the prompt's completion, history and Ctrl-C, a writer beside it, and colour.

Usage: python tests/prompt.py PATH_TO_COTLAKE
"""

import os
import tempfile
import time
from pathlib import Path

import pexpect
from lab import BINARY, DATA, cotlake, dump

UP = "\x1b[A"


def spawn(*arguments, **variables):
    own = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    return pexpect.spawn(BINARY, list(arguments), env=own | {"TERM": "xterm"} | variables, encoding="utf-8")


def converse(store, cache, turns):
    prompt = spawn("sql", str(store), COTLAKE_CACHE=str(cache))
    for keys, reply in turns:
        prompt.expect_exact("cotlake> ")
        keys(prompt) if callable(keys) else prompt.send(keys + "\r")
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

    def regrade_elsewhere(prompt):
        labels = Path(folder) / "labels.csv"
        labels.write_text("id,correct\nwrong,true\n")
        cotlake("grade", store, "--labels", labels)
        prompt.send("SELECT count(*) * 1111 FROM traces WHERE id = 'wrong' AND correct; -- a comment\r")

    def interrupt(prompt):
        prompt.send("SELECT sum(value % 7) FROM range(1, 1000000000000);\r")
        time.sleep(1)
        prompt.sendintr()

    turns = [
        ("CREATE VIEW old AS SELECT * FROM traces; CREATE OR REPLACE TABLE steps AS SELECT 77 * 101 AS n;", "\n"),
        (regrade_elsewhere, "1111\r\n"),
        ("SELECT count(*) FROM old;", "another job has just replaced"),
        (interrupt, "cancelled"),
        ("SELECT max(n) FROM steps, scores;", "7777"),
    ]
    converse(store, cache, turns)

assert "\x1b[" in spawn("--help").read()
assert "\x1b[" not in spawn("--help", NO_COLOR="1").read()
print("The prompt works, and NO_COLOR holds")
