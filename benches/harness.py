"""Running the cotlake binary, and printing a result beside its target."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).parent.parent
BINARY = os.environ.get("BINARY", Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "release" / "cotlake")
MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
TINY = PROJECT / "tests" / "data" / "tiny-llama"

Row = dict[str, Any]


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    output: str


def cotlake(*arguments: object) -> Run:
    """Runs a whole command, from start to exit."""
    start = time.perf_counter()
    with subprocess.Popen([BINARY, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"cotlake {arguments[0]} failed")
    return Run(time.perf_counter() - start, usage.ru_maxrss * 1024, output)


def rows(*arguments: object) -> list[Row]:
    return [json.loads(line) for line in cotlake(*arguments, "--format", "json").output.splitlines()]


def write_rows(path: Path, all_rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in all_rows))
    return path


def warm_up(scratch: Path) -> float:
    """Fetches and converts the model, which happens once and is not what is measured.

    Returns the seconds that a whole dump of two tokens then takes, which is a bound on the time to load.
    """
    source = write_rows(scratch / "warm.jsonl", [{"prompt": "One?", "response": "1"}])
    cotlake("dump", "--model", MODEL, "--input", source, "--store", scratch / "cold")
    os.sync()
    return cotlake("dump", "--model", MODEL, "--input", source, "--store", scratch / "warm").seconds


def sum_trace(n: int) -> Row:
    checks = "Check the sum.\n" * (n % 5)
    response = f"Add {n} and 7.\n{checks}The answer is {n + 7 + (n % 3 == 0)}."
    return {"question": f"What is {n} + 7?", "response": response, "answer": n + 7}


def tiny_store(scratch: Path, traces: int) -> Path:
    """A tiny random model's view of so many short traces, of which a third are wrong."""
    source = write_rows(scratch / "sums.jsonl", [sum_trace(n) for n in range(traces)])
    cotlake("dump", "--model", TINY, "--input", source, "--store", scratch / "store", "--keep", "traces")
    return scratch / "store"


def verdicts(*results: tuple[str, bool]) -> None:
    for what, met in results:
        print(f"{what}: {'met' if met else 'MISSED'}")
    if not all(met for _, met in results):
        raise SystemExit(1)


def verdict(what: str, met: bool) -> None:
    verdicts((what, met))
