"""SARE's energy of every step from `hidden`, beside numpy on the same files.

Usage: python benches/sare.py STORE, which was dumped with --keep tokens
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import cotlake, rows, verdict

TARGET = 3
ROUNDS = 3


def peer(store: Path) -> dict[tuple[int, int], float]:
    """All of a step's layers go through one batched product, on Arrow's own buffers."""
    width = json.loads((store / "manifest.json").read_text())["width"]
    energies = {}
    for path in sorted((store / "hidden").glob("*.parquet")):
        table = pq.read_table(path, filters=[("layer", ">", 0), ("step", ">=", 0)]).combine_chunks()
        ids, steps, layers, positions = (table[name].to_numpy() for name in ("trace_id", "step", "layer", "position"))
        states = np.frombuffer(table["state"].chunk(0).buffers()[1], "<f4").reshape(-1, width)
        order = np.lexsort((positions, layers, steps, ids))
        for own in np.split(order, np.flatnonzero(np.diff(ids[order]) | np.diff(steps[order])) + 1):
            step = states[own].reshape(layers.max(), -1, width)
            if step.shape[1] >= 3:
                step -= step.mean(axis=1, keepdims=True)
                grams = (step @ step.transpose(0, 2, 1)).reshape(len(step), -1).astype(np.float64)
                grams /= np.linalg.norm(grams, axis=1, keepdims=True)
                energies[ids[own[0]], steps[own[0]]] = (1 - (grams[1:] * grams[:-1]).sum(axis=1)).sum()
    return energies


def main() -> None:
    store, ours, theirs = Path(sys.argv[1]), [], []
    cotlake("features", store)
    assert any((store / "commits" / "derived").glob("*-energies.json")), "dump with --keep tokens and all layers"
    for _ in range(ROUNDS):
        shutil.rmtree(store / "energies")
        ours.append(cotlake("features", store).seconds)
        start = time.perf_counter()
        expected = peer(store)
        theirs.append(time.perf_counter() - start)
    found = rows("sql", store, "SELECT * FROM step_scores WHERE method = 'sare' AND value IS NOT NULL")
    size = sum(path.stat().st_size for path in (store / "hidden").iterdir())
    assert len(found) == len(expected)
    assert all(abs(row["value"] - expected[row["trace_id"], row["step"]]) < 1e-4 for row in found)
    print(f"{len(found)} steps, {size / 1e9:.2f} GB; the best of {ROUNDS} rounds")
    print(f"cotlake, the whole command with its checksums: {min(ours):.2f} s; numpy: {min(theirs):.2f} s")
    ratio = min(theirs) / min(ours)
    verdict(f"{ratio:.1f} times; target {TARGET}", ratio >= TARGET)


if __name__ == "__main__":
    main()
