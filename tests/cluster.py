"""A Ballista scheduler and two executors, as processes on loopback, must give the local results,
for a store on S3 and for one on a shared disk. For Linux.

Usage: python tests/cluster.py PATH_TO_COTLAKE PATH_TO_WEED, with cotlake built with the feature `ballista`.
"""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lab import BINARY, cotlake, dump, free_ports, listens, refuses, running, wait_until, write_sums
from s3_server import s3_server

ON_S3 = "s3://lab/whole"
QUERIES = [
    "SELECT layer, norm(vector_mean(state)) AS a, count(*) AS n FROM hidden GROUP BY layer ORDER BY layer",
    "SELECT method, auroc(value, correct) AS a FROM scores JOIN traces USING (trace_id) GROUP BY 1 ORDER BY 1",
    "SELECT operation(text) AS o, count(*) AS n FROM steps GROUP BY 1 ORDER BY 1",
    "SELECT id FROM traces WHERE response_tokens > (SELECT avg(response_tokens) FROM traces) ORDER BY id LIMIT 7",
    "SELECT count(*) AS n FROM traces LEFT JOIN rollouts USING (trace_id)",
    "SELECT trace_id, step, value FROM step_scores ORDER BY trace_id, step, method, run",
    "SELECT count(*) AS n FROM steps WHERE trace_id NOT IN (SELECT trace_id FROM traces WHERE correct)",
    "SELECT count(*) AS n, count(id) AS m FROM steps s FULL JOIN traces t ON s.trace_id = t.trace_id AND step = 4",
    "SELECT count(*) AS n FROM (SELECT step FROM steps UNION ALL SELECT position FROM tokens) GROUP BY step ORDER BY 1",
    "SELECT id, count(*) FILTER (WHERE correct) OVER (PARTITION BY response_tokens) AS n FROM traces ORDER BY id",
    "SELECT lag(id) OVER (ORDER BY id) AS a, lag(id) OVER (ORDER BY id DESC) AS b FROM traces ORDER BY id",
    "SELECT count(*) AS n FROM traces a LEFT JOIN steps b ON a.response_tokens < 8 * b.step",
    "CREATE TABLE t(k INT) AS VALUES (1), (1); SELECT count(*) FROM steps JOIN (SELECT k FROM t LIMIT 1) ON step = k",
]


def assert_same(ours, local):
    """But for the order in which sums are taken."""
    ours, local = ([json.loads(line) for line in text.splitlines()] for text in (ours, local))
    assert ours and len(ours) == len(local), (len(ours), len(local))
    for a, b in zip(ours, local, strict=True):
        assert a.keys() == b.keys()
        for key, value in b.items():
            is_close = isinstance(value, float) and math.isclose(a[key], value, rel_tol=1e-6, abs_tol=1e-9)
            assert is_close or a[key] == value, (key, a, b)


@contextmanager
def executor(address, name):
    Path(name).mkdir()
    environment = os.environ | {"TMPDIR": str(Path(name).absolute())}
    with running(BINARY, "executor", "--scheduler", address, "--threads", 1, env=environment) as process:
        yield process


def shuffles(name):
    """The files that an executor's tasks have written."""
    return {os.path.join(folder, file) for folder, _, files in os.walk(name) for file in files}


def check(address):
    flags = ["--format", "json"]
    local = cotlake("table", "local", *flags)
    flags += ["--scheduler", address]
    with executor(address, "first"), executor(address, "second") as second:
        assert_same(cotlake("table", ON_S3, *flags), local)
        assert shuffles("first") and shuffles("second")
        for query in QUERIES:
            assert_same(cotlake("sql", ON_S3, query, *flags), cotlake("sql", "local", query, *flags[:2]))
        several = "SELECT count(*) FROM steps WHERE step > (SELECT step FROM steps)"
        refuses(["sql", ON_S3, several, *flags], "more than one row")
        twice = "SELECT path_chord(layer, mean) FROM pooled"
        refuses(["sql", ON_S3, twice, *flags], "twice in one group")

        before = shuffles("second")
        with running(BINARY, "table", "killed", *flags, stdout=subprocess.PIPE, text=True) as job:
            # A task of its own has begun to write, so the query cannot end without what dies with it.
            wait_until(lambda: shuffles("second") - before)
            second.send_signal(signal.SIGKILL)
            shutil.rmtree("second")
            assert job.poll() is None
            output = job.communicate(timeout=900)[0]
        assert job.returncode == 0
        assert_same(output, local)


with tempfile.TemporaryDirectory() as folder:
    weed = Path(sys.argv[2]).absolute()
    os.chdir(folder)
    with s3_server(weed):
        for store in ["local", ON_S3]:
            dump(write_sums(Path("in.jsonl"), 200), store, "--keep", "tokens")
            cotlake("measure", store, "answers")
        shutil.copytree("local", "killed")
        [port] = free_ports(1)
        address = f"127.0.0.1:{port}"
        refuses(["table", "local", "--scheduler", address], "no scheduler answers")
        with running(BINARY, "scheduler", "--listen", address):
            wait_until(lambda: listens(port))
            refuses(["scheduler", "--listen", address], "cannot listen")
            check(address)
print("a cluster gives the local table from S3 and from a disk, also when an executor is killed")
