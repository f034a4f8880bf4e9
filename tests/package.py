"""The installed Python package, against the command and against what pyarrow reads from the store's files.

Usage: python tests/package.py PATH_TO_COTLAKE, with the Python and the command of an environment that has the wheel.
"""

import contextlib
import json
import os
import signal
import tempfile
import threading
import time
import warnings
from pathlib import Path

import cotlake
import duckdb
import lab
import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

TINY = lab.DATA / "tiny-llama"
ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000)"


def by_command(*arguments):
    return [json.loads(line) for line in lab.cotlake(*arguments, "--format", "json").splitlines()]


def check_commands(store):
    assert not Path(cotlake.__file__).is_relative_to(lab.PROJECT)
    assert lab.cotlake("--version").split()[1] == cotlake.__version__
    table = store.table(baseline="length", metrics=["auroc", "auroc_diff"], resamples=50)
    flags = "--baseline length --metrics auroc,auroc_diff --resamples 50".split()
    assert table.to_arrow().to_pylist() == by_command("table", store.path, *flags)
    assert table.to_latex() == lab.cotlake("table", store.path, *flags, "--format", "latex")
    assert "<table" in table._repr_html_() and "Δ AUROC vs length" in repr(table) and table.notes
    assert store.sweep(gamma="0:2:1").to_arrow().to_pylist() == by_command("sweep", store.path, "--gamma", "0:2:1")
    store.measure("answers", limit=4)
    assert len(store.sql("SELECT DISTINCT trace_id FROM answers")) == 4
    assert "kinetics" in Path(store.report(out="report.html")).read_text()

    Path("p.toml").write_text(f"out = 'out'\nmodels = ['{TINY}']\n[[dataset]]\ninput = 'in.jsonl'\n")
    assert list(cotlake.run("p.toml")[0]["auroc"]) == list(store.table()["auroc"])
    frame = pd.DataFrame({"question": ["<b>One?</b>", "Two?"], "response": ["1", "3"], "answer": [1, 2]})
    traces = cotlake.dump(TINY, frame, "frame").sql("SELECT question, correct FROM traces ORDER BY 1")
    assert list(traces["correct"]) == [True, False] and "<b>" not in traces._repr_html_()


def check_no_copy(store):
    table = store.sql("SELECT trace_id FROM traces ORDER BY 1")
    ids = table.to_arrow()["trace_id"].chunk(0)
    for shared in (
        table.to_pandas()["trace_id"].array.__arrow_array__().chunk(0),
        pl.DataFrame(table)[:, 0].to_arrow(),
    ):
        assert shared.buffers()[1].address == ids.buffers()[1].address
    assert duckdb.from_arrow(table).fetchall() == [(own,) for own in ids.to_pylist()]
    assert store.sql("SELECT id FROM traces WHERE false").columns == ["id"]
    joined = store.sql("SELECT sum(w) AS w FROM traces JOIN mine USING (id)", attach={"mine": {"id": ["1"], "w": [5]}})
    assert joined["w"][0] == 5


def check_errors(store):
    for call, cause in [
        (lambda: cotlake.open("nowhere"), "nowhere"),
        (lambda: store.sql("SELECT colour FROM traces"), "colour"),
        (lambda: store.table(base_line="length"), "base-line"),
        (lambda: store.table(resamples="many"), "resamples"),
        (lambda: store.states(layer=7), "no layer 7"),
        (lambda: store.states(layer=1, unit="tokens", segment="prompt"), "--prompt-states"),
    ]:
        with pytest.raises(cotlake.CotlakeError, match=cause):
            call()
    with pytest.warns(cotlake.CotlakeWarning):
        cotlake.dump(TINY, [{"question": "Long?", "response": "word " * 5000}, {"question": "Q", "response": "1"}], "w")


def check_interruption(store):
    """The timer's thread can run only if the query has released the GIL."""
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        store.sql(ENDLESS)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.25, "the query runs on"

    source, first = lab.write_sums(Path("many.jsonl"), 3000), Path("stopped/traces")
    interrupt = lambda: (lab.wait_until(lambda: any(first.glob("*"))), os.kill(os.getpid(), signal.SIGINT))  # noqa: E731
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        cotlake.dump(TINY, source, "stopped", keep="traces")
    assert 0 < len(cotlake.open("stopped").sql("SELECT id FROM traces")) < 3000
    assert len(cotlake.dump(TINY, source, "stopped", keep="traces").sql("SELECT DISTINCT id FROM traces")) == 3000


def check_states(store):
    hidden = pq.read_table(f"{store.path}/hidden").to_pylist()
    of_token = {(own["trace_id"], own["position"], own["layer"]): np.frombuffer(own["state"], "<f4") for own in hidden}
    matrix, rows = store.states(layer=[2, -1], unit="tokens", where="NOT correct")
    expected = [
        [of_token[trace, at, layer] for layer in (2, 6)]
        for trace, at in zip(rows["trace_id"], rows["position"], strict=True)
    ]
    assert np.array_equal(matrix, expected) and not rows["correct"].any()
    assert len(rows) == store.sql("SELECT sum(response_tokens) AS n FROM traces WHERE NOT correct")["n"][0]
    batches = list(store.iter_states(layer=[2, -1], unit="tokens", where="NOT correct", batch_size=100))
    assert len(batches) > 2 and np.array_equal(np.concatenate([batch.matrix for batch in batches]), matrix)
    assert np.array_equal(np.concatenate([batch.rows["position"] for batch in batches]), rows["position"])

    tokens, of_tokens = store.states(layer=3, unit="tokens")
    for unit, keys in [("traces", ["trace_id"]), ("steps", ["trace_id", "step"])]:
        for pooling, pool in [("mean", lambda own: own.mean(0)), ("last", lambda own: own[-1])]:
            matrix, rows = store.states(layer=3, unit=unit, pooling=pooling)
            assert len(rows) == len(store.sql(f"SELECT trace_id FROM {unit}"))
            for state, row in zip(matrix, rows.to_arrow().to_pylist(), strict=True):
                own = np.all([of_tokens[key] == row[key] for key in keys], axis=0)
                assert np.allclose(state, pool(tokens[own]), atol=1e-5)
    levelled = cotlake.dump(TINY, [{"question": f"Q{n}", "response": "One\nTwo", "level": n} for n in (1, 2)], "levels")
    assert len(levelled.states(layer=0, unit="steps", where="fields['level'] = '2'").rows) == 2
    assert store.states(layer=0, where="false").matrix.shape == (0, 32)


def check_own_scores(store):
    matrix, rows = store.states(layer=-1)
    store.add_scores("first", matrix[:, 0], rows, direction="lower")
    store.add_scores("second", pa.table({"id": rows["id"], "value": matrix[:, 1]}))
    aurocs = dict(zip(store.table()["method"], store.table()["auroc"], strict=True))
    expected = [roc_auc_score(rows["correct"], scores) for scores in (-matrix[:, 0], matrix[:, 1])]
    assert np.allclose([aurocs["first"], aurocs["second"]], expected)
    with pytest.raises(ValueError, match="shape"):
        store.add_scores("short", matrix[1:, 0], rows)


def check_notebook():
    notebook = nbformat.read(lab.PROJECT / "docs" / "own_score.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=1200).execute()
    tables = [output["data"] for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]
    print(tables[-1]["text/plain"])
    assert "my_probe ‡" in tables[-1]["text/html"] and "Δ AUROC vs length" in tables[-1]["text/html"]


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    # A job in the background inherits a Ctrl-C that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["COTLAKE_CACHE"] = f"{folder}/cache"
    os.environ.pop("ORT_DYLIB_PATH", None)
    warnings.simplefilter("ignore", cotlake.CotlakeWarning)
    dumped = cotlake.dump(TINY, lab.write_sums(Path("in.jsonl"), 45), "s", keep="tokens")
    for check in (check_commands, check_no_copy, check_errors, check_interruption, check_states, check_own_scores):
        check(dumped)
    check_notebook()
    assert not any(Path("cache").glob("onnxruntime*")), "the runtime was fetched, though the wheel depends on it"
print("The Python package agrees with the command")
