"""Time and peak memory at 100,000 and a million traces, and under --memory-limit. For Linux.

Usage: python benches/scale.py. It needs 10 GB in the folder for temporary files.
"""

import json
import shutil
import tempfile
from pathlib import Path

from harness import TINY, Row, Run, cotlake, rows, verdicts

TRACES, LIMIT = 100_000, 256 << 20
MOST_TIME, MOST_MEMORY = 12, 1.5
SORT = "SELECT trace_id, layer, mean FROM pooled ORDER BY norm(mean), trace_id, layer"


def shown(what: str, run: Run) -> Run:
    print(f"{what}: {run.seconds:.1f} s, {run.peak_bytes / 1e6:.0f} MB", flush=True)
    return run


def short_trace(n: int) -> Row:
    return {"prompt": f"{n}+1=", "response": f"So\n{(n + 1 + (n % 3 == 0)) % 10}", "answer": (n + 1) % 10}


def stages(store: Path, traces: int) -> dict[str, Run]:
    source = store.with_suffix(".jsonl")
    # Line by line, since a child's peak starts from its parent's.
    with source.open("w") as file:
        file.writelines(json.dumps(short_trace(n)) + "\n" for n in range(traces))
    dump = ["dump", "--model", TINY, "--input", source, "--store", store, "--keep", "traces"]
    return {
        "dump": shown(f"dump of {traces}", cotlake(*dump)),
        "features": shown(f"features of {traces}", cotlake("features", store)),
    }


def main(scratch: Path) -> None:
    store = scratch / "large"
    few, many = stages(scratch / "small", TRACES), stages(store, 10 * TRACES)
    results = []
    for stage, run in many.items():
        time, memory = run.seconds / few[stage].seconds, run.peak_bytes / few[stage].peak_bytes
        results.append((f"{stage}: {time:.1f} times the time; target {MOST_TIME}", time <= MOST_TIME))
        results.append((f"{stage}: {memory:.2f} times the memory; target {MOST_MEMORY}", memory <= MOST_MEMORY))
    shown("table of a million", cotlake("table", store))
    totals = "SELECT method, count(*) AS n, CAST(avg(value) AS REAL) AS mean FROM scores GROUP BY 1 ORDER BY 1"
    expected = rows("sql", store, totals)
    for folder in ["commits/derived", "kinetics", "scores", "step_scores"]:
        shutil.rmtree(store / folder)
    size = sum(path.stat().st_size for path in store.glob("*/*.parquet"))
    idle = shown("a query of nothing", cotlake("sql", store, "SELECT 1")).peak_bytes
    assert size >= 5 * LIMIT
    for name, *command in [["features", store], ["sql", store, SORT, "--out", scratch / "sorted.parquet"]]:
        run = shown(f"{name} under the limit", cotlake(name, *command, "--memory-limit", LIMIT))
        results.append(
            (f"{name} on {size / LIMIT:.0f} times the limit stays within it", run.peak_bytes <= LIMIT + idle)
        )
    assert rows("sql", store, totals) == expected
    verdicts(*results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
