"""Stores on S3, against SeaweedFS on loopback. Each must behave as the same store on a disk.

Usage: python tests/s3.py PATH_TO_COTLAKE PATH_TO_WEED
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.fs
import pyarrow.parquet as pq
from lab import BINARY, DATA, cotlake, dump, refuses, rows, write_sums
from s3_server import KEY, s3_server

FOLDER = "lab/runs/a [1] é%41"
STORE = f"s3://{FOLDER}"
TABLES = ["traces", "steps", "tokens", "pooled", "answers", "kinetics", "energies", "scores", "step_scores"]
DUMP = ["dump", "--model", DATA / "tiny-llama", "--input", "in.jsonl", "--keep", "tokens", "--store"]


def start(*arguments):
    return subprocess.Popen([BINARY, *map(str, arguments)], stderr=subprocess.DEVNULL)


def side_by_side(arguments, parts):
    assert [job.wait() for job in [start(*arguments, "--part", part) for part in parts]] == [0] * len(parts)


def contents(store):
    return {table: sorted(map(json.dumps, rows(store, f"SELECT * FROM {table}"))) for table in TABLES}


def files(s3, folder):
    return sorted(found.path for found in s3.get_file_info(pyarrow.fs.FileSelector(folder)))


def jobs_side_by_side_give_the_rows_of_one(s3):
    side_by_side([*DUMP, STORE], ["0/3", "1/3", "2/3", "2/3", "2/3"])
    side_by_side(["measure", STORE, "answers"], ["0/2", "1/2", "1/2", "1/2"])
    assert cotlake("table", STORE, "--format", "csv") == cotlake("table", "disk", "--format", "csv")
    assert contents(STORE) == contents("disk")
    for table in TABLES:
        found = sum(pq.read_metadata(path, filesystem=s3).num_rows for path in files(s3, f"{FOLDER}/{table}"))
        assert found == pq.read_table(f"disk/{table}").num_rows, table


def kills_lose_and_double_no_row(s3):
    store, moments = "s3://lab/killed", random.Random(0)
    for stage in [[*DUMP, store], ["measure", store, "answers"], ["features", store]]:
        for _ in range(5):
            job = start(*stage)
            time.sleep(moments.uniform(0.05, 0.6))
            job.kill()
            job.wait()
        cotlake(*stage)
    assert contents(store) == contents("disk")
    cotlake("check", store, "--repair")
    assert len(files(s3, "lab/killed/traces")) == len(os.listdir("disk/traces"))


def damage_is_named_and_repaired(s3):
    path = files(s3, f"{FOLDER}/pooled")[1]
    damaged = bytearray(s3.open_input_stream(path).read())
    damaged[len(damaged) // 2] ^= 1
    with s3.open_output_stream(path) as file:
        file.write(damaged)
    s3.delete_file(files(s3, f"{FOLDER}/steps")[0])
    refuses(["sql", STORE, "SELECT count(*) FROM pooled"], Path(path).name, "checksum")
    refuses(["sql", STORE, "SELECT count(*) FROM steps"], "is missing")
    cotlake("check", STORE, "--repair")
    assert s3.open_input_stream(f"{FOLDER}/dropped/1/pooled/{Path(path).name}").read() == damaged
    cotlake(*DUMP, STORE)
    cotlake("measure", STORE, "answers")
    assert contents(STORE) == contents("disk")


def a_large_file_travels_in_parts(s3):
    long = "".join(f"{n} + 1 = {n + 1}\n" for n in range(30))
    Path("long.jsonl").write_text(json.dumps({"question": "Count on.", "responses": [long] * 80}))
    for store in ["large", "s3://lab/large"]:
        dump("long.jsonl", store, "--keep", "traces", "--logits")
    [path] = files(s3, "lab/large/logits")
    sent = s3.open_input_stream(path).read()
    assert len(sent) > 17 << 20 and sent == next(Path("large/logits").iterdir()).read_bytes(), len(sent)
    cotlake("check", "s3://lab/large")


def the_other_commands_work(s3):
    Path("double.sql").write_text("-- direction: higher\nSELECT trace_id, 2 * momentum AS value FROM kinetics")
    Path("gold.jsonl").write_text(json.dumps({"id": 0, "answer": 8}))
    outputs = []
    for store, name in [(STORE, "remote"), ("disk", "local")]:
        cotlake("grade", store, "--gold", "gold.jsonl", "--row-numbers")
        cotlake("features", store, "--method", "double.sql")
        cotlake("train", "probe", "--store", store, "--label", "step = 0", "--out", f"probe-{name}")
        dump(store, f"again-{name}")
        joined = "SELECT count(*) FROM traces JOIN other.traces USING (trace_id)"
        outputs.append(
            [
                cotlake(*command, "--format", "csv")
                for command in [
                    ["table", store],
                    ["table", store, "--of", "probes"],
                    ["table", f"again-{name}"],
                    ["sweep", store, "--gamma", "0:2:1"],
                    ["sql", "disk", joined, "--attach", f"other={store}"],
                ]
            ]
        )
    assert outputs[0] == outputs[1] and "double" in outputs[0][0]
    for store in ["ebrm", "s3://lab/ebrm"]:
        for flags in [[], ["--test-iterations", 3]]:
            cotlake("train", "ebrm", "--store", store, "--task", "logic", "--updates", 1, "--iterations", 2, *flags)
        outputs.append(cotlake("table", store, "--of", "ebrm") + cotlake("check", store))
    assert outputs[2] == outputs[3]
    model = json.dumps(str(DATA / "tiny-llama"))
    Path("p.toml").write_text(f'out = "s3://lab/piped"\nmodels = [{model}]\n[[dataset]]\ninput = "in.jsonl"\n')
    table = cotlake("run", "p.toml", "--format", "csv")
    assert s3.open_input_stream("lab/piped/table.csv").read().decode() == table
    assert b"</html>" in s3.open_input_stream("lab/piped/report.html").read()


def mistakes_are_named(s3):
    refuses(["table", "s3://lab/none"], "is not a store")
    refuses(["table", STORE], "AWS_SECRET_ACCESS_KEY", env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    refuses(["table", STORE], "https://HOST:PORT", env=os.environ | {"AWS_ENDPOINT": "127.0.0.1:1"})
    refuses(["table", STORE], "AWS_ACCESS_KEY_ID has", env=os.environ | {"AWS_ACCESS_KEY_ID": KEY + "\r"})
    refuses(["table", "s3:///a"], "s3://BUCKET/FOLDER")
    refuses([*DUMP, "gs://lab/a"], "s3://BUCKET/FOLDER")
    refuses(["sql", STORE, "COPY (SELECT 1) TO 's3://lab/killed/steps/a.parquet'"], "not on this machine")
    refuses(["sql", STORE, "SELECT 1", "--out", "s3://lab/a.csv"], "not on this machine")
    refuses(["train", "lens", "--store", STORE], "--out")
    assert not [name for name in os.listdir() if ":" in name]


with tempfile.TemporaryDirectory() as folder:
    weed = Path(sys.argv[2]).absolute()
    os.chdir(folder)
    with s3_server(weed) as s3:
        write_sums(Path("in.jsonl"), 70)
        cotlake(*DUMP, "disk")
        cotlake("measure", "disk", "answers")
        jobs_side_by_side_give_the_rows_of_one(s3)
        kills_lose_and_double_no_row(s3)
        damage_is_named_and_repaired(s3)
        a_large_file_travels_in_parts(s3)
        the_other_commands_work(s3)
        mistakes_are_named(s3)
print("stores on S3 behave as those on a disk")
