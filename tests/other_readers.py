"""DuckDB and pyarrow read every table of a store as cotlake does.

Usage: python tests/other_readers.py PATH_TO_COTLAKE
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq

PROJECT = Path(__file__).parent.parent
DATA = PROJECT / "tests" / "data"


def cotlake(*arguments):
    return subprocess.run([sys.argv[1], *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def first_row(store, query):
    return json.loads(cotlake("sql", store, query, "--format", "json").splitlines()[0])


def check(store, dtype):
    flags = ["--store", store, "--logits", "--dtype", dtype]
    cotlake("dump", "--model", DATA / "tiny-llama", "--input", DATA / "traces.jsonl", *flags)
    for kind in ("answers --target own", "outcomes", "rollouts --max-new-tokens 4", "categories --categories a,b"):
        cotlake("measure", store, *kind.split())
    for kind in ("judge", "necessity", "lens", "interventions"):
        cotlake("measure", store, kind)
    cotlake("train", "probe", "--store", store, "--label", "step = 0")
    cotlake("train", "critic", "--store", store, "--states")
    cotlake("features", store)
    ebrm = store.with_suffix(".ebrm")
    cotlake("train", "ebrm", "--store", ebrm, "--task", "logic", "--updates", 1)
    for schema in (PROJECT / "schemas" / "v1").iterdir():
        table = schema.stem
        root = ebrm if table.startswith("ebrm_") else store
        columns = [column["name"] for column in json.loads(schema.read_text())["columns"]]
        rows = first_row(root, f"SELECT count(*) AS n FROM {table}")["n"]
        arrow, duck = pq.read_table(root / table), duckdb.read_parquet(f"{root}/{table}/*.parquet")
        assert arrow.num_rows == len(duck.fetchall()) == rows > 0, table
        assert arrow.column_names == duck.columns == columns, table

    order = "ORDER BY trace_id, layer DESC, position LIMIT 1"
    packed = duckdb.sql(f"SELECT state FROM '{store}/hidden/*.parquet' {order}").fetchall()[0][0]
    if dtype == "f32":
        state = np.frombuffer(packed, "<f4")
    else:
        state = (np.frombuffer(packed, "<u2").astype("<u4") << 16).view("<f4")
    assert np.array_equal(state, np.float32(first_row(store, f"SELECT state FROM hidden {order}")["state"]))


with tempfile.TemporaryDirectory() as folder:
    for dtype in ("f32", "bf16"):
        check(Path(folder) / dtype, dtype)
print("DuckDB and pyarrow agree with cotlake")
