"""Mean pooling over `hidden`, beside pyarrow with numpy and beside DuckDB; and the bytes read for one layer. For Linux.

Usage: python benches/pooling.py STORE, whose `hidden` has 4 GB or more of float32. DuckDB's copy takes as much again.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import cotlake, verdicts

ROUNDS = 15
KEYS = ["trace_id", "layer"]
Means = dict[tuple[int, int], np.ndarray]


def values(states: pa.Array) -> np.ndarray:
    return np.frombuffer(states.buffers()[1], "<f4", len(states) * states.type.byte_width // 4).reshape(len(states), -1)


def pool_file(path: Path) -> Means:
    """A row group at a time, on Arrow's own buffers. A trace's tokens lie together."""
    file, sums, counts = pq.ParquetFile(path, memory_map=True), Means(), dict[tuple[int, int], int]()
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, columns=[*KEYS, "state"], use_threads=False)
        ids, layer = table["trace_id"].to_numpy(), table["layer"][0].as_py()
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        for own, states in zip(ids[starts], np.split(values(table["state"].chunk(0)), starts[1:]), strict=True):
            sums[own, layer] = sums.get((own, layer), 0) + states.sum(axis=0)
            counts[own, layer] = counts.get((own, layer), 0) + len(states)
    return {key: total / counts[key] for key, total in sums.items()}


def means_of(table: pa.Table) -> Means:
    keys = zip(*(table[key].to_pylist() for key in KEYS), strict=True)
    return dict(zip(keys, table["mean"].to_numpy(), strict=True))


def copy_with_lists(path: Path, folder: Path, width: int) -> None:
    table = pq.read_table(path, columns=[*KEYS, "state"])
    lists = [pa.FixedSizeListArray.from_arrays(values(chunk).ravel(), width) for chunk in table["state"].chunks]
    table = table.set_column(2, "state", pa.chunked_array(lists))
    pq.write_table(table, folder / path.name, compression="none", use_dictionary=False, row_group_size=8192)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bytes_read() -> int:
    """From the disk, by this process and those that it has waited for."""
    return int(dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())["read_bytes"])


def forget(path: Path) -> None:
    """Takes a file out of the page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(store: Path, scratch: Path) -> None:
    files, width = (
        sorted((store / "hidden").glob("*.parquet")),
        json.loads((store / "manifest.json").read_text())["width"],
    )
    size, out, found = sum(path.stat().st_size for path in files), scratch / "means.parquet", dict[str, Means]()
    assert size >= 4e9, f"hidden has only {size / 1e9:.1f} GB"
    (scratch / "lists").mkdir()
    for path in files:
        copy_with_lists(path, scratch / "lists", width)
    os.sync()
    query = "SELECT trace_id, layer, vector_mean(state) AS mean FROM hidden {} GROUP BY trace_id, layer"
    threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))

    def with_numpy() -> None:
        found["numpy"] = {key: mean for means in threads.map(pool_file, files) for key, mean in means.items()}

    def with_duckdb() -> None:
        mean = ", ".join(f"avg(state[{at + 1}])" for at in range(width))
        rows = duckdb.sql(
            f"SELECT trace_id, layer, [{mean}] AS mean FROM '{scratch}/lists/*.parquet' GROUP BY trace_id, layer"
        )
        assert rows is not None
        found["DuckDB"] = means_of(rows.to_arrow_table())

    def only_read(path: Path) -> None:
        buffer = bytearray(1 << 20)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    def one_round() -> list[float]:
        """The sides are short, so they take turns: a slow spell of the machine then falls on all of them."""
        out.unlink(missing_ok=True)
        return [
            seconds(lambda: list(threads.map(only_read, files))),
            seconds(lambda: cotlake("sql", store, query.format(""), "--out", out)),
            seconds(with_numpy),
        ]

    rounds = np.array([one_round() for _ in range(ROUNDS)])
    (floor, ours, numpy), ratios = np.median(rounds, axis=0), rounds[:, 2] / rounds[:, 1]
    duck = seconds(with_duckdb)
    own = means_of(pq.read_table(out))
    for name, means in found.items():
        assert means.keys() == own.keys(), name
        assert all(np.linalg.norm(means[key] - mean) < 1e-4 * np.linalg.norm(mean) for key, mean in own.items()), name
    for path in files:
        forget(path)
    before = bytes_read()
    cotlake("sql", store, query.format("WHERE layer = 7"), "--out", out)
    share = (bytes_read() - before) / size
    print(f"{size / 1e9:.2f} GB, which take {floor:.2f} s just to read from the page cache")
    print(f"cotlake, the whole command: {ours:.2f} s; pyarrow and numpy: {numpy:.2f} s; DuckDB: {duck:.1f} s")
    print(f"Medians of {ROUNDS} rounds; a round's ratio to numpy was {ratios.min():.2f} to {ratios.max():.2f}")
    verdicts(
        (f"{numpy / ours:.2f} times numpy; target 2", numpy >= 2 * ours),
        (f"{duck / ours:.1f} times DuckDB; target 10", duck >= 10 * ours),
        (f"one layer reads {share:.1%} of the table; target under 10%", 0 < share < 0.1),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
